"""TIAToolbox with a fewslide UNet++: python segment.py MODEL SLIDE OUT BATCH. It writes no polygons."""

import json
import sys
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import torch
import zarr
from safetensors.torch import load_file
from tiatoolbox.models import IOSegmentorConfig, SemanticSegmentor
from tiatoolbox.models.models_abc import ModelABC

folder, slide, out = map(Path, sys.argv[1:4])
config = json.loads((folder / "model.json").read_text())


class UnetPlusPlus(ModelABC):
    def __init__(self):
        super().__init__()
        name, classes = f"tu-{config['encoder']['architecture']}", len(config["classes"])
        self.network = smp.UnetPlusPlus(name, encoder_weights=None, classes=classes)
        names = {"encoder": "encoder.model", "decoder": "decoder", "head": "segmentation_head"}
        weights = (
            (key.split(".", 1), value) for key, value in load_file(folder / "weights.safetensors").items()
        )
        self.network.load_state_dict({f"{names[part]}.{rest}": value for (part, rest), value in weights})
        self.network.to(memory_format=torch.channels_last)

    def forward(self, images):
        mean, std = (torch.tensor(config["encoder"][key]).view(3, 1, 1) for key in ("mean", "std"))
        return self.network((images / 255 - mean) / std)

    @staticmethod
    def postproc(scores):
        return scores.argmax(axis=-1)

    @staticmethod
    def infer_batch(model, batch, *, device):
        with torch.inference_mode():
            return model.eval()(batch.float().permute(0, 3, 1, 2)).softmax(1).permute(0, 2, 3, 1).numpy()


resolution, side = {"units": "mpp", "resolution": config["mpp"]}, [config["window"]] * 2
tiling = IOSegmentorConfig(
    input_resolutions=[resolution],
    output_resolutions=[resolution],
    save_resolution=resolution,
    patch_input_shape=side,
    patch_output_shape=side,
    stride_shape=[config["window"] - config["overlap"]] * 2,
)
written = SemanticSegmentor(UnetPlusPlus(), batch_size=int(sys.argv[4]), verbose=False).run(
    [slide], ioconfig=tiling, patch_mode=False, save_dir=out, overwrite=True, output_type="zarr"
)
classes = zarr.open(next(iter(written.values())), mode="r")["predictions"]
np.save(out / "corner.npy", classes[:4096, :4096])
