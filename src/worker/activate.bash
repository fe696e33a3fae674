# Usage: activate.bash SETUP CONDA [MODULE...]
# Prints the resulting environment, as `env -0` does. After a failure, the last line on stderr says what failed.
# shellcheck shell=bash disable=SC1090,SC1091
exec 3>&1 >&2
flow_setup=$1 flow_conda=$2
shift 2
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
    flow_code=
    if flow_tool=${MAMBA_EXE:-$(type -P micromamba)} && [[ -n $flow_tool ]]; then
        flow_option=-n
        [[ $flow_conda == */* ]] && flow_option=-p
        flow_code=$("$flow_tool" shell activate --shell bash "$flow_option" "$flow_conda") || flow_code=
    fi
    if [[ -z $flow_code ]] && flow_tool=${CONDA_EXE:-$(type -P conda)} && [[ -n $flow_tool ]]; then
        flow_code=$("$flow_tool" shell.posix activate "$flow_conda") || flow_code=
    fi
    [[ -n $flow_code ]] || flow_fail "can't activate the conda environment $flow_conda with micromamba or conda"
    eval "$flow_code"
    [[ -d ${CONDA_PREFIX:-}/conda-meta ]] || flow_fail "there is no conda environment $flow_conda"
fi

env -0 >&3
