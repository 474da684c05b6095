// Template builds, from npm's e2b.
import assert from 'node:assert/strict';
import { mkdtempSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { test } from 'node:test';
import { Sandbox, Template, waitForFile } from 'e2b';
import { sh } from './support.mjs';

test('a template from a Dockerfile, and another on that', async (t) => {
  const fileContextPath = mkdtempSync(homedir() + '/context');
  writeFileSync(fileContextPath + '/note', 'copied\n');
  const first = Template({ fileContextPath }).fromDockerfile('FROM e2bdev/base\nENV WORD=hi\nWORKDIR /app\nCOPY note .\nRUN id -un >who');
  await Template.build(first, 'node-first');
  await Template.build(Template().fromTemplate('node-first').setStartCmd('echo $WORD >/tmp/t; mv /tmp/t /tmp/up', waitForFile('/tmp/up')), 'node-second');
  assert.equal(await Template.exists('node-first'), true);
  assert.equal(await Sandbox.deleteSnapshot('node-first'), true);
  const box = await Sandbox.create('node-second');
  t.after(() => box.kill());
  assert.equal(await sh(box, 'cat note who /tmp/up; id -un'), 'copied\nroot\nhi\nuser\n');
});
