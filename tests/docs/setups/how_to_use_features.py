from pathlib import Path

from tests.docs import shop


def prepare(workspace):
    rows = (f'{n % 3},{n % 3},{n // 2 % 3},Order,"{shop.text_of(n)}"\n' for n in range(90))
    Path("answers.csv").write_text("gpt,claude,ours,title,body\n" + "".join(rows))


def check(workspace):
    names = workspace.names
    assert (names["fit"].labels == names["truth"]).mean().round(2) == 0.88
    assert all("imilar items" in printed for printed in workspace.printed)
