# Sourced by the portability checks, from the checkout's root. What they fetch stays in .tools.

tools=$PWD/.tools
mkdir -p "$tools"
as_root=""
[ "$(id -u)" = 0 ] || as_root=sudo

debian_packages() {
    for package in "$@"; do
        if [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
            $as_root apt-get update -qq
            $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
            return
        fi
    done
}

# webgpu is Dawn, with Tint and Microsoft's two compilers. naga-wasm is a third party's build of naga.
npm_packages() {
    command -v npm >/dev/null || debian_packages nodejs npm
    npm install --prefix "$tools" --silent --ignore-scripts --no-audit --no-fund --save-exact \
        webgpu@0.6.2 naga-wasm@30.1.0
}
