import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';

/** Returns check's first true answer. The limit is there to end a hang. */
export async function eventually(check) {
  for (const deadline = Date.now() + 60_000; ; await sleep(20)) {
    const answer = await check();
    if (answer) return answer;
    assert.ok(Date.now() < deadline, `gave up waiting for ${check}`);
  }
}

export const sh = async (box, script, options) => (await box.commands.run(script, options)).stdout;

/** Like assert.deepEqual, for the fields that wanted has. */
export function has(value, wanted) {
  assert.deepEqual(Object.fromEntries(Object.keys(wanted).map((name) => [name, value[name]])), wanted);
}

export const isPNG = (base64) => Buffer.from(base64, 'base64').subarray(1, 4).toString() === 'PNG';
