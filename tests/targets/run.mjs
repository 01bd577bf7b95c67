// Runs the WebAssembly build of src/main.rs: node run.mjs FILE.wasm
import { readFileSync } from "node:fs";

const host = {
  print_line(text, len) {
    console.log(Buffer.from(instance.exports.memory.buffer, text, len).toString());
  },
};
const { instance } = await WebAssembly.instantiate(readFileSync(process.argv[2]), { host });
process.exitCode = instance.exports.main(0, 0);
