// Usage: node check-shaders.mjs NODE_MODULES DIR
// Has Tint check each WGSL file of DIR, and naga translate it to MSL and to HLSL.

import { readdirSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { fork } from "node:child_process";

const [modules, folder, share, shares] = process.argv.slice(2);
const names = readdirSync(folder).filter((name) => name.endsWith(".wgsl")).sort();

const load = (name) => import(pathToFileURL(createRequire(resolve(modules, "x")).resolve(name)));

// naga names a helper after its type, so it can define one twice for a type and an alias of it.
function definedTwice(code) {
  const heads = [...code.matchAll(/^(?:\[\[.*\]\] )?\w[\w:<>, ]* (\w+)\(([^{};]*)\)\s*\{/gm)];
  const signatures = heads.map(([, name, parameters]) => `${name}(${parameters.replace(/\s+/g, " ").trim()})`);
  if (!signatures.length) return ["no function was found"];
  return signatures.filter((each, i) => signatures.indexOf(each) < i).map((each) => `${each} is defined twice`);
}

async function faults(code, device, naga) {
  const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
  const found = [...messages].map((each) => `Tint, line ${each.lineNum}: ${each.message}`);
  let module, info;
  try {
    // This build of naga cannot be given an override's value.
    module = naga.parseWgsl(code.replace(/^override (\w+): u32;/gm, "const $1 = 64u;"));
    info = naga.validate(module);
    found.push(...definedTwice(naga.writeMsl(module, info, { langVersion: [2, 1] })).map((each) => `MSL: ${each}`));
    found.push(...definedTwice(naga.writeHlsl(module, info, { shaderModel: "5_1" })).map((each) => `HLSL: ${each}`));
  } catch (error) {
    found.push(`naga: ${error.formatted ?? error}`);
  }
  info?.free();
  module?.free();
  return found;
}

async function checkShare() {
  const gpu = (await load("webgpu")).create(["backend=null"]);
  globalThis.gpu = gpu; // Dawn stops once this is collected.
  const device = await (await gpu.requestAdapter()).requestDevice();
  const naga = await load("naga-wasm");
  let hasFailed = false;
  for (const name of names.filter((_, i) => i % shares == share)) {
    for (const fault of await faults(readFileSync(join(folder, name), "utf8"), device, naga)) {
      console.error(`${name}: ${fault}`);
      hasFailed = true;
    }
  }
  return !hasFailed;
}

async function checkAll() {
  const count = Math.min(availableParallelism(), 8);
  const ended = (i) => new Promise((end) => fork(process.argv[1], [modules, folder, i, count]).on("exit", end));
  const statuses = await Promise.all(Array.from({ length: count }, (_, i) => ended(i)));
  const hasPassed = names.length > 0 && statuses.every((status) => status === 0);
  console.log(`${names.length} variants: ${hasPassed ? "Tint accepts all, and all translate to MSL and HLSL" : "FAILED"}`);
  return hasPassed;
}

process.exit((await (share === undefined ? checkAll() : checkShare())) ? 0 : 1);
