// Tiles on canvases, which can be drawn again in place without a flicker.

import { request } from "./api.js";

const FINEST_ZOOM = 4;

/** Options: `path`, `side` in the server's pixels, `query`, and `finer`, which is 1 on a dense screen. */
export const Tiles = L.GridLayer.extend({
  options: { query: "", finer: 0, minZoom: -20, maxZoom: 20, updateWhenZooming: false, updateWhenIdle: false },

  initialize(options) {
    L.setOptions(this, { tileSize: options.side / 2 ** (options.finer ?? 0), ...options });
    this.canvases = new Set();
    this.on("tileunload", ({ tile }) => {
      this.canvases.delete(tile);
      tile.aborter.abort();
    });
  },

  createTile(coords, done) {
    const { side } = this.options;
    const canvas = Object.assign(document.createElement("canvas"), { width: side, height: side, coords, aborter: new AbortController() });
    this.canvases.add(canvas);
    this.draw(canvas).then(() => this.canvases.has(canvas) && done(null, canvas));
    return canvas;
  },

  /** Fetch the tiles at this zoom again, each of which keeps its picture until the new one has come. */
  refresh() {
    const current = [...this.canvases].filter((canvas) => canvas.coords.z === this._tileZoom);
    return Promise.all(current.map((canvas) => this.draw(canvas)));
  },

  /** A tile has one request at a time, so that quick changes do not pile up. */
  draw(canvas) {
    canvas.isStale = true;
    canvas.drawing ??= (async () => {
      while (canvas.isStale && this.canvases.has(canvas)) {
        canvas.isStale = false;
        await this.fetchInto(canvas);
      }
    })().finally(() => (canvas.drawing = null));
    return canvas.drawing;
  },

  async fetchInto(canvas) {
    const { path, query, finer, side } = this.options;
    const { x, y, z } = canvas.coords;
    const context = canvas.getContext("2d");
    try {
      const response = await request(`${path}/${FINEST_ZOOM - z - finer}/${x}/${y}?${query}`, { signal: canvas.aborter.signal });
      const picture = response.status === 204 ? null : await createImageBitmap(await response.blob());
      context.clearRect(0, 0, side, side);
      if (picture) context.drawImage(picture, 0, 0);
      picture?.close();
    } catch (error) {
      if (!error.status || error.status === 403) return; // Aborted, or the server is gone, which the page says.
      context.clearRect(0, 0, side, side);
      context.fillStyle = "#b4231826";
      context.fillRect(1, 1, side - 2, side - 2);
      Object.assign(context, { fillStyle: "#b42318", font: "13px system-ui", textAlign: "center" });
      context.fillText("This part cannot be read", side / 2, side / 2);
      this.fire("fault", { message: error.message });
    }
  },
});
