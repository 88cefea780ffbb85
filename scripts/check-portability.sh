#!/bin/sh
# Usage: check-portability.sh PYTHON
# What can be seen of other compilers and drivers from Debian. It installs what it needs.
set -eu
python=$1
. scripts/tools.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

debian_packages libvulkan1 mesa-vulkan-drivers vulkan-validationlayers libegl1 libegl-mesa0 libgl1-mesa-dri
npm_packages
swiftshader=$tools/chromium/usr/lib/chromium/vk_swiftshader_icd.json
if [ ! -f "$swiftshader" ]; then
    $as_root apt-get update -qq
    (cd "$work" && apt-get download -qq chromium-common 2>/dev/null && dpkg -x ./*.deb "$tools/chromium")
fi

echo "== Tint, MSL and HLSL"
"$python" scripts/shader_variants.py "$work/variants"
node scripts/check-shaders.mjs "$tools/node_modules" "$work/variants"

# Usage: selftest TITLE PROOF VARIABLE=VALUE...
# PROOF is a pattern that the output has only if the intended driver or layer was in use.
selftest() {
    title=$1 proof=$2
    shift 2
    echo "== The self-test $title"
    if ! env "$@" "$python" -m wgpu_native_ffi selftest >"$work/log" 2>&1 ||
        ! grep -q "$proof" "$work/log" || grep -qE "VUID-|SYNC-HAZARD|Validation (Error|Warning)" "$work/log"; then
        cat "$work/log"
        echo "FAILED: it must pass, show '$proof' and have no validation message."
        exit 1
    fi
    tail -n 1 "$work/log"
}

selftest "on SwiftShader" "^adapter:.*SwiftShader" VK_ICD_FILENAMES="$swiftshader" VK_DRIVER_FILES="$swiftshader"
selftest "on OpenGL" "^adapter:.*(opengl" \
    WGPU_NATIVE_FFI_BACKEND=opengl EGL_PLATFORM=surfaceless LIBGL_ALWAYS_SOFTWARE=1
selftest "under the Khronos validation layers" "Insert.* layer .*VK_LAYER_KHRONOS_validation" \
    VK_LOADER_DEBUG=layer VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation \
    VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT
