"""Runs the page's recipes beside the libraries' own ways, by the method of `gradkit bench`."""

import argparse
import sys

from gradkit._bench import runner, tables
from gradkit._bench.rows import RowOf, Settings
from recipes.contests import RECIPES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the recipes whose names hold one of these")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    entries = [
        ("Recipes", RowOf(recipe.name, recipe, method="whole_step", memory_method="step_memory"))
        for recipe in RECIPES
        if any(word in recipe.name for word in options.words or [""])
    ]
    if not entries:
        parser.error(f"expected words from: {'; '.join(recipe.name for recipe in RECIPES)}")

    def progress(label, measured):
        print(f"{label}: {tables.brief(measured)}", file=sys.stderr, flush=True)

    settings = Settings(options.rounds, ("eager",), 1)
    allocator = "recycling" if runner.can_recycle() else "default"
    results = runner.run(entries, settings, allocator, progress)
    report = {"setup": runner.setup(settings, allocator), "results": results}
    print(tables.render(report, as_markdown=True, every_peer=False))
    return any(r["verdict"] == "FAILED" or "value" not in r["measured"] for r in results)


if __name__ == "__main__":
    sys.exit(main())
