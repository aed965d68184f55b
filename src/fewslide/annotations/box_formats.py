"""The former home of `yolo_class_list`."""

from fewslide.annotations.class_lists import yolo_class_list

__all__ = ["yolo_class_list"]
