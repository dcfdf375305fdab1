// Requests to the local server. Addresses are relative, so each carries the key.

const STOPPED = "The review's server has stopped, so your last step was not saved. Earlier steps " +
  "are safe. Run `noctule review` again, and open its new address.";
const KEPT_CUTS = 24;
const cuts = new Map();

async function request(address, options) {
  const response = await fetch(address, options).catch(() => { throw new Error(STOPPED); });
  if (response.ok) return response;
  throw Object.assign(new Error(await response.text()), { outOfDate: response.status === 409 });
}

export const get = async (address) => (await request(address)).json();

export async function post(scan, action) {
  const body = JSON.stringify({ ...action, version: scan.version });
  return (await request(`cases/${scan.number}/actions`, { method: "POST", body })).json();
}

// A slice's values, and each pixel's lesion and class.
export function cut(scan, sequence, plane, index, projection) {
  const address = `cases/${scan.number}/${sequence}/${plane}/${index}/${projection}?v=${scan.version}`;
  if (!cuts.has(address)) {
    const { shape, planes, channels } = scan.scans[sequence];
    const [, height, width] = planes[plane].axes.map((axis) => shape[axis]);
    const pixels = height * width, end = 4 * pixels * channels;
    const loading = request(address).then((response) => response.arrayBuffer()).then((bytes) => {
      const marked = bytes.byteLength > end ? pixels : 0;
      const values = new Float32Array(bytes, 0, pixels * channels);
      const owners = new Uint32Array(bytes, end, marked);
      return { width, height, channels, index, values, owners, classes: new Uint8Array(bytes, end + 4 * marked) };
    });
    loading.catch(() => cuts.delete(address));
    cuts.set(address, loading);
    if (cuts.size > (pixels > 1e6 ? 2 : KEPT_CUTS)) cuts.delete(cuts.keys().next().value);
  }
  return cuts.get(address);
}
