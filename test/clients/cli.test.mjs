// E2B's command line.
import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { test } from 'node:test';
import { eventually, has } from './support.mjs';

const program = 'node_modules/.bin/e2b';

const sandbox = (args, input) =>
  new Promise((resolve) => {
    execFile(program, ['sandbox', ...args], (error, stdout, stderr) => resolve({ status: error?.code ?? 0, stdout, stderr })).stdin.end(input);
  });

async function printed(...args) {
  const { status, stdout, stderr } = await sandbox(args);
  assert.equal(status, 0, stdout + stderr);
  return stdout;
}

test("a sandbox's life", async (t) => {
  const id = (await printed('create', '--detach', '--timeout', '600')).trim();
  await t.test('exec', async () => {
    const script = 'cat; echo $A $PWD; echo e >&2; exit 3';
    has(await sandbox(['exec', '-e', 'A=b', '-c', '/tmp', id, script], 'piped\n'), { status: 3, stdout: 'piped\nb /tmp\n' });
  });
  await t.test('connect', async () => {
    // It wants a terminal.
    const terminal = spawn('script', ['-qec', `stty rows 30 cols 100; ${program} sandbox connect ${id}`, '/dev/null']);
    let screen = '';
    terminal.stdout.on('data', (data) => (screen += data));
    await eventually(() => screen.includes('$ '));
    terminal.stdin.write('stty size; exit\n');
    assert.deepEqual(await once(terminal, 'close'), [0, null]);
    assert.match(screen, /30 100/);
  });
  await t.test('list, info and metrics', async () => {
    assert.match(await printed('list', '--template', 'base'), new RegExp(id));
    has(JSON.parse(await printed('info', '--format', 'json', id)), { sandboxId: id, state: 'running', memoryMB: 512 });
    assert.match(await printed('metrics', id), /512 +MiB/);
  });
  await t.test('kill, and the logs that outlast it', async () => {
    assert.match(await printed('kill', id), /has been killed/);
    const logs = await printed('logs', id);
    for (const line of [`started on the ${process.env.TEST_TIER} tier`, 'exit 3', 'ended with status 3', 'killed it']) assert.ok(logs.includes(line), logs);
  });
});
