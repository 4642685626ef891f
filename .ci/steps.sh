# The steps of the gate and of `newest`, for .ci/run.

step_lint() {
    environment "-e .[dev]"
    "$bin/ruff" check .
    "$bin/ruff" format --check .
    "$bin/mypy"
    "$bin/mypy" tests/typing_of_use.py
    "$bin/lint-imports" --no-cache
    from_conda linters "${linters[@]}"
    PATH=$work/linters/bin:$PATH actionlint
    "$work/linters/bin/shellcheck" --external-sources --check-sourced .ci/run

    uv pip compile --extra dev --extra heavy --no-annotate --no-header setup.cfg -o "$work/needed.txt"
    if grep -vxFf <(cut -d " " -f 1 "$pins") "$work/needed.txt"; then
        echo "constraints.txt does not pin the packages above. Run .ci/run renew."
        exit 1
    fi
}

# In a copy of the working tree, since the command would overwrite your .venv.
step_readme() {
    command=$(grep -x 'python3 -m venv .* -c constraints.txt .*pytest.*' README.md)
    mkdir "$work/copy"
    git ls-files -z --cached --others --exclude-standard |
        tar -c --null --ignore-failed-read -T - | tar -x -C "$work/copy"
    if [[ -d ../shared ]]; then ln -s "$project/../shared" "$work/shared"; fi
    cd "$work/copy"
    echo "$command"
    bash -c "$command"
}

# Apart from the heavy clients, which hold back httpx and boto3.
step_tests() {
    environment "-e .[test]"
    "$bin/pytest" -n 2 -q -m "not real_server and not heavy"
}

step_heavy() {
    environment "-e .[heavy]"
    from_conda node "$node"
    PATH=$work/node/bin:$PATH npm install --silent --prefix "$work/node/app" "$node_openai"
    export LLMCASSETTE_TEST_NODE=$work/node/bin/node NODE_PATH=$work/node/app/node_modules
    if [[ $lane == newest ]]; then marked=heavy; else marked="heavy and not newest"; fi
    "$bin/pytest" -q -m "$marked"
}

# The last commit as a wheel and as a git URL, each outside the checkout and with no test dependency.
step_installs() {
    environment build
    git clone -q "$project" "$work/clone"
    "$bin/python" -m build --outdir "$work/dist" "$work/clone" >"$work/build.log" 2>&1 || { cat "$work/build.log"; exit 1; }
    mkdir "$work/outside"
    cp -r examples cassettes "$work/outside"
    cd "$work/outside"
    for source in "$work"/dist/*.whl "git+file://$project"; do
        python3 -m venv --clear "$work/venv"
        "$bin/pip" install -q -c "$pins" "$source"
        "$bin/python" examples/stream_offline.py | grep "1 call replayed"
        "$bin/llmcassette" convert cassettes/vcrpy "$work/converted" --force
    done
}

step_real_server() {
    environment "-e .[dev]"
    "$bin/pytest" -q -m real_server
}

step_renew() {
    uv pip compile --upgrade --universal --python-version 3.11 --extra dev --extra heavy \
        --no-annotate --custom-compile-command ".ci/run renew" setup.cfg -o constraints.txt
}
