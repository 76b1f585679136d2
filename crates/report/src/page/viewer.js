
// The interactive volumes. draw/viewer.rs writes their markup, and says how the voxels are packed.

async function unpack(base64) {
  const packed = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

async function startViewer(root) {
  const numbers = (text) => text.split(" ").map(Number);
  const [shape, rows, [low, high], [decimals]] = ["shape", "affine", "range", "decimals"].map((key) => numbers(root.dataset[key]));
  const [output, places, significant, least, shown] = ["output", "select", ".significant", ".least", ".shown"].map((name) => root.querySelector(name));
  const fields = [...root.querySelectorAll(".place")];
  const toWorld = new DOMMatrix([0, 1, 2, 3].flatMap((j) => [rows[j], rows[4 + j], rows[8 + j], Number(j == 3)]));
  const through = (matrix, [x, y, z]) => [..."xyz"].map((axis) => matrix.transformPoint({ x, y, z })[axis]);
  const millimetres = (axis) => shape[axis] * Math.hypot(rows[axis], rows[4 + axis], rows[8 + axis]);

  const bytes = await unpack(root.dataset.voxels);
  const count = shape[0] * shape[1] * shape[2];
  const colours = bytes.subarray(3 * count);
  const voxelAt = ([i, j, k]) => i + shape[0] * (j + shape[1] * k);
  const valueOf = (voxel) => (((bytes[2 * count + voxel] << 24) >> 16) | bytes[count + voxel]) / 10 ** decimals;
  const written = (value) => value.toFixed(Math.max(decimals, 0));
  let at = shape.map((length) => length >> 1);

  function colourOf(voxel) {
    const value = valueOf(voxel);
    const passes = significant.checked ? bytes[voxel] & 1 : value != 0;
    if (!passes || Math.abs(value) < least.valueAsNumber) return [bytes[voxel], bytes[voxel], bytes[voxel]];
    const levels = colours.length / 3;
    const level = Math.max(0, Math.min(levels - 1, Math.floor(((value - low) / (high - low)) * levels)));
    return colours.subarray(3 * level, 3 * level + 3);
  }

  function drawView({ element, across, up }) {
    const picture = new ImageData(shape[across], shape[up]);
    const place = [...at];
    picture.data.fill(255);
    for (let pixel = 0; pixel < shape[across] * shape[up]; pixel++) {
      place[across] = pixel % shape[across];
      place[up] = shape[up] - 1 - Math.floor(pixel / shape[across]);
      picture.data.set(colourOf(voxelAt(place)), 4 * pixel);
    }
    element.firstChild.getContext("2d").putImageData(picture, 0, 0);
    element.style.setProperty("--across", `${(100 * (at[across] + 0.5)) / shape[across]}%`);
    element.style.setProperty("--up", `${(100 * (at[up] + 0.5)) / shape[up]}%`);
  }

  function moveTo(indices) {
    at = indices.map((index, axis) => (Number.isFinite(index) ? Math.max(0, Math.min(shape[axis] - 1, Math.round(index))) : at[axis]));
    views.forEach(drawView);
    through(toWorld, at).forEach((mm, axis) => (fields[axis].value = Math.round(10 * mm) / 10));
    output.value = written(valueOf(voxelAt(at))) + (bytes[voxelAt(at)] & 1 ? ", significant" : "");
    shown.textContent = written(least.valueAsNumber);
  }

  function connect(element, depth) {
    const [across, up] = [0, 1, 2].filter((axis) => axis != depth);
    Object.assign(element.firstChild, { width: shape[across], height: shape[up] });
    Object.assign(element.style, { flexGrow: millimetres(across), aspectRatio: millimetres(across) / millimetres(up) });
    element.onpointerdown = element.onpointermove = (event) => {
      if (event.buttons != 1) return;
      const box = element.getBoundingClientRect();
      const column = ((event.clientX - box.left) / box.width) * shape[across] - 0.5;
      moveTo(at.with(across, column).with(up, ((box.bottom - event.clientY) / box.height) * shape[up] - 0.5));
    };
    element.onkeydown = (event) => {
      const keys = { ArrowLeft: [across, -1], ArrowRight: [across, 1], ArrowDown: [up, -1], ArrowUp: [up, 1], PageDown: [depth, -1], PageUp: [depth, 1] };
      const [axis, step] = keys[event.key] ?? [];
      if (!step) return;
      event.preventDefault();
      moveTo(at.with(axis, at[axis] + step));
    };
    return { element, across, up };
  }

  const views = [...root.querySelectorAll(".view")].map(connect);
  const goTo = (world) => moveTo(through(toWorld.inverse(), world));
  fields.forEach((field) => (field.onchange = () => goTo(fields.map((one) => one.valueAsNumber))));
  places.onchange = () => goTo(numbers(places.value));
  significant.oninput = least.oninput = () => moveTo(at);
  places.hidden = !places.value;
  if (places.value) places.onchange();
  else moveTo(at);
}

document.querySelectorAll(".viewer").forEach(startViewer);
