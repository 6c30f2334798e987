// Writes a call as code. A call is {options, fileName, base, grpcPort, needsToken}, where `base` is
// the URL of the page's folder. The token itself never comes here: the code reads a variable.

import { detectPath } from "./api.js";

const CONTROL = /[\x00-\x1f\x7f]/g;

function shellWord(text) {
  if (/^[\w@%+:,./-]+$/.test(text)) return text;
  // A terminal acts on a pasted control character even between quotes, so they are spelled out.
  const spelled = (character) => `'$'\\x${character.charCodeAt(0).toString(16)}''`;
  return `'${text.replaceAll("'", "'\\''").replace(CONTROL, spelled)}'`;
}

// JSON's strings and numbers are Python's too.
const pythonValue = (value) => (value === true ? "True" : JSON.stringify(value));

const lines = (...parts) => parts.filter((part) => part !== false).join("\n");

function python({ options, fileName, base, needsToken }) {
  const address = pythonValue(base.href.replace(/\/$/, ""));
  const keywords = Object.entries(options).map(([name, value]) => `${name}=${pythonValue(value)}`);
  return lines(
    needsToken && "import os",
    "import boxserve",
    "",
    `client = boxserve.Client(${address}${needsToken ? ', token=os.environ["BOXSERVE_TOKEN"]' : ""})`,
    `found = client.detect(${[pythonValue(fileName), ...keywords].join(", ")})`,
    "print(found.labels, found.scores, found.boxes)",
  );
}

function curl({ options, fileName, base, needsToken }) {
  // To curl, "@-" is standard input.
  const file = fileName === "-" ? "./-" : fileName;
  return lines(
    `curl --data-binary ${shellWord(`@${file}`)} \\`,
    needsToken && '  -H "Authorization: Bearer $BOXSERVE_TOKEN" \\',
    `  ${shellWord(new URL(detectPath(options), base).href)}`,
  );
}

function grpcurl({ options, fileName, base, grpcPort, needsToken }) {
  const fields = Object.entries(options).map(
    ([name, value]) => `"${name}": ${name === "tiling" ? "{}" : JSON.stringify(value)}`,
  );
  const flags = [
    base.protocol === "http:" && "-plaintext",
    "-emit-defaults",
    options.with_masks && "-max-msg-sz 268435456",
    "-d @",
  ];
  // An image is too long for an argument, so the request goes through standard input.
  return lines(
    `{ printf %s ${shellWord(`{${fields.join(", ")}, "encoded_image": "`)}`,
    `  base64 < ${shellWord(fileName)} | tr -d '\\n'; printf '"}'; } |`,
    `  grpcurl ${flags.filter(Boolean).join(" ")} \\`,
    needsToken && '    -H "authorization: Bearer $BOXSERVE_TOKEN" \\',
    `    ${shellWord(`${base.hostname}:${grpcPort}`)} boxserve.v1.DetectionService/Detect`,
  );
}

export const snippets = { python, curl, grpcurl };
