// Volumes, with npm's e2b.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';
import { Sandbox, Volume } from 'e2b';
import { has, sh } from './support.mjs';

test('a volume and its content', async () => {
  const volume = await Volume.create('content');
  assert.ok((await Volume.list()).some((v) => v.volumeId === volume.volumeId));
  const blob = randomBytes(3 << 20);
  has(await volume.writeFile('/a/blob', new Blob([blob]).stream(), { mode: 0o600 }), { path: '/a/blob', type: 'file', size: blob.length, mode: 0o600 });
  await volume.writeFile('empty', '');
  const again = await Volume.connect(volume.volumeId);
  assert.ok(blob.equals(await buffer(await again.readFile('/a/blob', { format: 'stream' }))));
  assert.equal(await again.readFile('empty'), '');
  has(await volume.makeDir('/b/c', { force: true }), { name: 'c', type: 'directory' });
  has(await volume.updateMetadata('empty', { mode: 0o700 }), { mode: 0o700 });
  await volume.remove('/a');
  assert.equal(await volume.exists('/a/blob'), false);
  assert.deepEqual((await volume.list('/', { depth: 2 })).map((e) => e.path), ['/b', '/b/c', '/empty']);
  assert.deepEqual([await Volume.destroy(volume.volumeId), await Volume.destroy(volume.volumeId)], [true, false]);
});

test('a volume outlives its sandbox', async (t) => {
  const volume = await Volume.create('mounted');
  await volume.writeFile('note', 'one\n');
  const box = await Sandbox.create({ volumeMounts: { '/mnt/data': volume } });
  t.after(() => box.kill());
  has(await box.getInfo(), { volumeMounts: [{ name: 'mounted', path: '/mnt/data' }] });
  await assert.rejects(volume.writeFile('note', ''), new RegExp(box.sandboxId));
  await sh(box, 'echo two >>/mnt/data/note');
  await box.kill();
  assert.equal(await volume.readFile('note'), 'one\ntwo\n');
  assert.ok(await Volume.destroy(volume.volumeId));
});
