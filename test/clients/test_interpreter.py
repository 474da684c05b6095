"""The code interpreter."""

import asyncio
import base64
import json

import e2b
import e2b_code_interpreter
import pytest
from conftest import eventually, sh


async def run(box, code, **options):
    execution = await box.run_code(code, **options)
    assert execution.error is None
    return execution


def printed(execution):
    return "".join(execution.logs.stdout)


def is_png(text):
    return base64.b64decode(text).startswith(b"\x89PNG")


async def test_python_keeps_its_state(box):
    first = await run(box, "import os, sys\nx = 20\nprint('é😀\\u2028')\nprint('e', file=sys.stderr)")
    assert (printed(first), first.logs.stderr, first.results) == ("é😀\u2028\n", ["e\n"], [])
    second = await run(box, "import asyncio\nawait asyncio.sleep(0)\nx + 22")
    assert (second.text, second.execution_count) == ("42", first.execution_count + 1)
    variables = "os.getenv('SHARED'), os.getenv('OWN'), os.getcwd()"
    assert (await run(box, variables, envs={"OWN": "1"})).text == "('from create', '1', '/home/user')"
    assert (await run(box, variables)).text == "('from create', None, '/home/user')"
    assert printed(await run(box, "!echo shell\nos.system('echo child');")) == "shell\nchild\n"
    assert (await run(box, "{'a': [1, None]}")).results[0].json == {"a": [1, None]}


async def test_errors(box):
    heard = []
    error = (await box.run_code("def f():\n    1 / 0\nf()", on_error=heard.append)).error
    assert (error.name, error.value, heard) == ("ZeroDivisionError", "division by zero", [error])
    assert "1 / 0" in error.traceback
    for code, name in [("def", "SyntaxError"), ("input()", "EOFError"), ("%nothing", "UsageError")]:
        assert (await box.run_code(code)).error.name == name
    with pytest.raises(e2b.SandboxException, match="it runs python, javascript and bash"):
        await box.run_code("1", language="r")


async def test_output_comes_while_the_code_runs(box, folder):
    heard, results = [], []
    code = f"import os, time\nprint('go')\nwhile not os.path.exists({folder!r}): time.sleep(0.01)\n7"
    running = asyncio.ensure_future(run(box, code, on_stdout=heard.append, on_result=results.append))
    await eventually(lambda: heard)
    await box.files.make_dir(folder)
    await running
    assert ([m.line for m in heard], [r.text for r in results]) == (["go\n"], ["7"])


@pytest.mark.parametrize(
    ("language", "setup", "stuck"),
    [
        ("python", "kept = 5", "while True: pass"),
        ("python", "kept = 5", "!sleep 60"),
        ("javascript", "var kept = 5", "for (;;);"),
        ("javascript", "var kept = 5", "await new Promise(() => {})"),
        ("bash", "kept=5", "sleep 60"),
    ],
)
async def test_a_timeout_interrupts_and_keeps_the_state(box, language, setup, stuck):
    await run(box, setup, language=language)
    with pytest.raises(e2b.TimeoutException):
        await box.run_code(stuck, language=language, timeout=0.3)
    show = {"python": "print(kept)", "javascript": "console.log(kept)", "bash": "echo $kept"}
    assert printed(await run(box, show[language], language=language, timeout=30)) == "5\n"


async def test_javascript(box):
    async def js(code, **options):
        return await run(box, code, language="js", **options)

    await js("import { join } from 'node:path'\nconst n = await Promise.resolve(2)")
    assert (await js("join('a', String(n), process.env.A)", envs={"A": "é"})).text == "a/2/é"
    assert (await js("const n = 3; ({ n })")).results[0].json == {"n": 3}
    assert printed(await js("console.log(require('os').EOL.length)")) == "1\n"
    error = (await box.run_code("null.x", language="javascript")).error
    assert (error.name, "null" in error.value) == ("TypeError", True)


async def test_bash(box):
    await run(box, "cd /tmp; f() { echo $PWD $A; }", language="bash")
    assert printed(await run(box, "f", language="bash", envs={"A": "it's"})) == "/tmp it's\n"
    failed = await box.run_code("echo no >&2; (exit 4)", language="bash")
    assert (failed.logs.stderr, failed.error.name, failed.error.value) == (["no\n"], "ExitStatus", "4")


async def test_contexts(box, folder):
    async def ids():
        return [c.id for c in await box.list_code_contexts()]

    own = await box.create_code_context(cwd=folder, language="bash")
    assert (own.language, own.cwd, own.id in await ids()) == ("bash", folder, True)
    await run(box, "mine=1", context=own)
    assert printed(await run(box, "echo $PWD $mine", context=own)) == folder + " 1\n"
    assert printed(await run(box, "echo $mine", language="bash")) == "\n"
    await box.restart_code_context(own)
    assert printed(await run(box, "echo $PWD $mine", context=own)) == folder + "\n"
    await box.remove_code_context(own)
    assert own.id not in await ids()
    with pytest.raises(e2b.NotFoundException):
        await box.run_code("true", context=own)


async def test_a_dead_kernel_is_replaced(box):
    error = (await box.run_code("echo last words; exit 9", language="bash")).error
    assert (error.name, "status 9" in error.value) == ("KernelDied", True)
    assert printed(await run(box, "echo again", language="bash")) == "again\n"


# What follows is the kernel's doing, and the same through either SDK.


def checked(box, code):
    execution = box.run_code(code)
    assert execution.error is None
    return execution


def test_rich_results_with_the_images_ipython():
    with e2b_code_interpreter.Sandbox.create() as box:
        table = checked(box, "import pandas\npandas.DataFrame({'a': [1.5, None]})").results[0]
        assert (table.is_main_result, table.data) == (True, {"a": [1.5, None]})
        assert "<table" in table.html
        code = "from IPython.display import *\ndisplay(HTML('<b>'), Markdown('*a*'), Latex('$x$'))"
        html, markdown, latex = checked(box, code).results
        assert (html.html, markdown.markdown, latex.latex) == ("<b>", "*a*", "$x$")
        code = "%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"
        (picture,) = checked(box, code).results
        assert is_png(picture.png)
        assert checked(box, "pass").results == []


def test_a_figure_is_shown_whatever_backend_the_settings_name():
    with e2b_code_interpreter.Sandbox.create() as box:
        box.files.write("matplotlibrc", "backend: TkAgg\n")
        code = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"
        (picture,) = checked(box, code).results
        assert is_png(picture.png)
        own = box.create_code_context()
        chosen = box.run_code("import matplotlib\nmatplotlib.use('svg')\n" + code, context=own)
        assert (chosen.error, chosen.results) == (None, [])


def test_charts_with_a_recent_ipython():
    with e2b_code_interpreter.Sandbox.create(envs={"PYTHONPATH": "/opt/extra"}) as box:
        assert checked(box, "import IPython\nIPython.version_info[0] >= 9").text == "True"
        code = "import matplotlib.pyplot as plt\nplt.bar(['a', 'b'], [3, 4])\nplt.title('Sales');"
        execution = checked(box, code)
        (picture,) = execution.results
        assert is_png(picture.png)
        assert (picture.chart.type, picture.chart.title) == ("bar", "Sales")
        assert [(bar.label, bar.value) for bar in picture.chart.elements] == [("a", 3), ("b", 4)]
        assert json.loads(execution.to_json())["results"][0]["chart"]["title"] == "Sales"
        assert "1 / 0" in box.run_code("1 / 0").error.traceback


def test_python_without_ipython_and_its_deaths():
    path = {"PATH": "/home/user/bare/bin:/usr/bin:/bin"}
    with e2b_code_interpreter.Sandbox.create("base", envs=path, memory_mb=128) as box:
        box.commands.run("/usr/bin/python3 -m venv --without-pip bare")
        assert box.run_code("import IPython").error.name == "ModuleNotFoundError"
        assert checked(box, "import asyncio\nx = await asyncio.sleep(0, 20)\nx + 22").text == "42"
        code = "class A:\n    def _repr_html_(self): return '<i>'\ndisplay(A())\nA()"
        results = checked(box, code).results
        assert [(r.html, r.is_main_result) for r in results] == [("<i>", False), ("<i>", True)]
        assert "1 / 0" in box.run_code("1 / 0").error.traceback

        assert box.run_code("while True: print('x' * 99999)").error.name == "OutputLimitError"
        assert checked(box, "x").text == "20"
        assert box.run_code("import os\nos._exit(1)").error.name == "KernelDied"
        assert box.run_code("x").error.name == "NameError"
        assert box.run_code("big = b'x' * (140 << 20)\nwhile True: pass").error.name == "MemoryLimitError"
        assert checked(box, "1 + 1").text == "2"


async def test_a_sandbox_that_is_killed_under_a_cell(sync):
    heard = []
    box = await e2b_code_interpreter.AsyncSandbox.create("base")
    client = e2b_code_interpreter.Sandbox.connect(box.sandbox_id) if sync else box
    options = {"code": "echo go; sleep 60", "language": "bash", "on_stdout": heard.append}
    cell = asyncio.to_thread(client.run_code, **options) if sync else client.run_code(**options)
    running = asyncio.ensure_future(cell)
    await eventually(lambda: heard)
    assert await sh(box, "echo beside") == "beside\n"
    await box.kill()
    with pytest.raises(e2b.TimeoutException, match="killed"):
        await running
