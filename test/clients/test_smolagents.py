"""An agent framework's own E2B executor, with a scripted model."""

import e2b
from smolagents import ChatMessage, CodeAgent, Model

SALES = "region,amount\nnorth,10\nsouth,25\nnorth,20\nsouth,1\n"

# Each step is what the model must have been shown, and the code that it then writes.
SCRIPT = [
    (
        "sold the most",
        "import io, greeting, pandas\ndf = pandas.read_csv(io.StringIO(sales))\nprint(df.shape)",
    ),
    ("(4, 2)", "df.groupby('Region')"),
    ("KeyError", "totals = df.groupby('region').amount.sum()\nprint(totals.to_dict())"),
    ("'north': 30", "final_answer({'region': totals.idxmax(), 'total': int(totals.max())})"),
]


class Scripted(Model):
    def __init__(self):
        super().__init__(model_id="scripted")
        self.steps = iter(SCRIPT)

    def generate(self, messages, **_):
        shown, code = next(self.steps)
        assert shown in str(messages[-1].content)
        return ChatMessage(role="assistant", content=f"Thought: next.\n<code>\n{code}\n</code>")


def test_an_agent_analyses_some_data():
    # The executor runs pip install for the imports: pandas is there, and greeting is the mock's.
    pip = {"PIP_INDEX_URL": "https://a.test/simple", "PIP_BREAK_SYSTEM_PACKAGES": "1"}
    with CodeAgent(
        tools=[],
        model=Scripted(),
        additional_authorized_imports=["pandas", "greeting"],
        executor_type="e2b",
        executor_kwargs={"envs": pip},
        verbosity_level=0,
    ) as agent:
        sandbox_id = agent.python_executor.sandbox.sandbox_id
        answer = agent.run("Which region sold the most?", additional_args={"sales": SALES})
    assert answer == {"region": "north", "total": 30}
    assert not e2b.Sandbox.kill(sandbox_id), "the agent has ended it"
