# Usage: activate.bash SETUP CONDA YML [MODULE...]
# Prints the resulting environment, as `env -0` does. After a failure, the last line on stderr says what failed.
# If YML is not empty, builds that file's environment at the path CONDA instead.
# shellcheck shell=bash disable=SC1090,SC1091
exec 3>&1 >&2
flow_setup=$1 flow_conda=$2 flow_yml=$3
shift 3
flow_modules=("$@")
set --

flow_fail() {
    trap - EXIT
    echo "$1"
    exit 1
}

if [[ -n $flow_setup ]]; then
    trap 'flow_fail "\`setup\` in the config failed"' EXIT
    eval "$flow_setup" || exit
    # What it chose for its own shell must not trip up the rest.
    set +eu
    trap - EXIT
fi

if ((${#flow_modules[@]})); then
    for flow_init in "${MODULESHOME:-}/init/bash" /etc/profile.d/{modules,lmod,z00_lmod}.sh \
        /usr/share/{modules,Modules,lmod/lmod}/init/bash; do
        type module >/dev/null 2>&1 && break
        [[ -r $flow_init ]] && source "$flow_init"
    done
    type module >/dev/null 2>&1 || flow_fail "there is no \`module\` command here; \`setup\` in the config can define it"
    for flow_module in "${flow_modules[@]}"; do
        module load "$flow_module" || flow_fail "can't load the module $flow_module"
        # Environment Modules before version 4 report success whatever happened.
        [[ -n ${LOADEDMODULES:-} ]] || flow_fail "can't load the module $flow_module"
    done
fi

if [[ -n $flow_conda ]]; then
    [[ $flow_conda == */* && $flow_conda != /* ]] && flow_conda=$PWD/$flow_conda
    flow_mamba=${MAMBA_EXE:-$(type -P micromamba)} flow_classic=${CONDA_EXE:-$(type -P conda)}
    [[ -n $flow_mamba$flow_classic ]] ||
        flow_fail "neither micromamba nor conda is on PATH; \`modules\`, or \`setup\` in the config, can put one there"
    if [[ -n $flow_yml ]]; then
        [[ -n $flow_mamba ]] && exec "$flow_mamba" create -y -q -p "$flow_conda" -f "$flow_yml"
        exec "$flow_classic" env create -q -p "$flow_conda" -f "$flow_yml"
    fi
    flow_option=-n flow_code=
    if [[ $flow_conda == */* ]]; then
        flow_option=-p
        [[ -d $flow_conda/conda-meta ]] || flow_fail "there is no conda environment $flow_conda"
    fi
    # Each knows names that the other doesn't.
    if [[ -n $flow_mamba ]]; then
        flow_code=$("$flow_mamba" shell activate --shell bash "$flow_option" "$flow_conda") || flow_code=
    fi
    if [[ -z $flow_code && -n $flow_classic ]]; then
        flow_code=$("$flow_classic" shell.posix activate "$flow_conda") || flow_code=
    fi
    eval "$flow_code"
    [[ -n $flow_code && -d ${CONDA_PREFIX:-}/conda-meta ]] || flow_fail "can't activate the conda environment $flow_conda"
fi

command -p env -0 >&3
