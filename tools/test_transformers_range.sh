#!/bin/sh
# Runs pytest with the arguments after $1 on the oldest and the newest transformers that
# pyproject.toml allows, unless that is the one installed. Each is unpacked into the folder $1.
set -eu

folder=$1
shift
python=$(command -v python)
range=$(grep -o 'transformers>=[0-9.,<]*' pyproject.toml)
tested=transformers==$(python -c 'import importlib.metadata as m; print(m.version("transformers"))')

for resolution in lowest highest; do
  release=$(echo "$range" | uv pip compile - --python "$python" --resolution $resolution --no-deps \
    --quiet --no-header --no-annotate)
  case " $tested " in *" $release "*) continue ;; esac
  tested="$tested $release"
  uv pip install --quiet --python "$python" --target "$folder/$release" "$release"
  # What needs transformers 5.27: continuous batching, drafts for a recurrent model, and indexers.
  newer=
  if [ $resolution = lowest ]; then
    newer='not (test_continuous or continuous_batching or a_recurrent_state_is_forked or test_indexers)'
  fi
  echo "== $release"
  PYTHONPATH="$folder/$release${PYTHONPATH:+:$PYTHONPATH}" python -m pytest -q -k "$newer" "$@"
done
