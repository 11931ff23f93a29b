# shellcheck shell=sh
# What the test scripts share. Source it from the root of the checkout.

# Downloads are kept here, outside the checkout.
export COUNTERFOIL_CACHE="${COUNTERFOIL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/counterfoil}"
mkdir -p "$COUNTERFOIL_CACHE"

# Debian puts some servers where only root looks.
export PATH="$PATH:/usr/sbin"

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# apt_install PACKAGE...: installs the Debian packages that are missing, and starts none
# of their services. On other systems it says what to install, and fails.
apt_install() (
    if ! command -v apt-get >/dev/null; then
        echo "Install these (the names are Debian's), then run this again: $*" >&2
        exit 1
    fi
    for package; do
        shift
        status=$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) || true
        [ "$status" = installed ] || set -- "$@" "$package"
    done
    [ $# -gt 0 ] || exit 0
    echo "Installing $*" >&2
    # A package asks this file before it starts a service. One that exists is the administrator's.
    policy=/usr/sbin/policy-rc.d
    if [ ! -e $policy ]; then
        trap 'as_root rm -f $policy' EXIT
        trap 'exit 1' HUP INT TERM
        printf '#!/bin/sh\nexit 101\n' | as_root tee $policy >/dev/null
        as_root chmod 755 $policy
    fi
    as_root apt-get update -qq || echo "Going on with the package lists at hand" >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
)

# need PROGRAM:PACKAGE...: installs the package of each program that is not on PATH.
need() (
    for pair; do
        shift
        command -v "${pair%%:*}" >/dev/null || set -- "$@" "${pair#*:}"
    done
    [ $# -eq 0 ] || apt_install "$@"
)

# conda_install PREFIX SPEC...: installs packages from conda-forge.
conda_install() (
    prefix=$1
    shift
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@" >&2 ||
        { echo "Cannot install $* from conda-forge, which takes micromamba" >&2 && exit 1; }
)

# need_conda PROGRAM=VERSION...: like `need`, for programs that Debian lacks. It adds them to PATH.
need_conda() {
    for spec; do
        PATH=$PATH:$COUNTERFOIL_CACHE/${spec%%=*}/bin
        command -v "${spec%%=*}" >/dev/null || conda_install "$COUNTERFOIL_CACHE/${spec%%=*}" "$spec"
    done
}

# stages_lightly CARGO_TREE_OPTION...: fails if that package depends on a broker's client or a web library.
stages_lightly() (
    tree=$(cargo tree --edges no-dev --prefix none "$@") || exit 1
    heavy='amq-|askama|async-nats|axum|h2|http|hyper|lapin|nkeys|prometheus|rdkafka|redis|reqwest|tower|utoipa'
    if echo "$tree" | grep -E "^($heavy)" >&2; then
        echo "A user who only stages would build these; put them behind a feature" >&2
        exit 1
    fi
)
