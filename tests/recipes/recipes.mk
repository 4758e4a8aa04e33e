# Runs the recipes of docs/distances.md against the libraries that they are for.

RECIPES := build/recipes

.PHONY: check-recipes

check-recipes: $(RECIPES)/.gradkit ## Check and time the distances page's recipes; ARGS picks some
	PYTHONPATH=$(CURDIR)/tests $(RECIPES)/bin/python -m recipes $(ARGS)

$(RECIPES)/.requirements: tests/recipes/requirements.txt
	@echo "Installing the recipes' libraries in $(RECIPES)"
	@test -f $(RECIPES)/pyvenv.cfg || $(PYTHON) -m venv $(RECIPES)
	@$(RECIPES)/bin/python $(PIP) install --no-compile --requirement $<
	@touch $@

$(RECIPES)/.gradkit: $(RECIPES)/.requirements $(WHEEL)/.built
	@$(RECIPES)/bin/python $(PIP) install --no-deps --force-reinstall $(WHEEL)/*.whl
	@touch $@
