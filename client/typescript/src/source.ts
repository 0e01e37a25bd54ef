import { readFile } from "node:fs/promises";
import { basename, dirname, normalize, relative, resolve } from "node:path";

import { LoadplanError } from "./errors.js";
import type { Source } from "./generated/loadplan/v1/source.js";

const PATH_LETTER = String.raw`[\p{L}\p{N}_./-]`;
const WORKDIR = /\bworkdir["']?\s*:\s*(?:"([^"]*)"|'([^']*)'|(.{1,1000}?)(?= #|, *\w+:|\}|$))/gm;

/**
 * Make a call with a file, and again with the files that the engine finds it to refer to. A server must not
 * be able to read any file of ours by asking for it, so one is sent only if a file already sent names it.
 */
export async function withSource<Result>(
  path: string,
  send: (source: Source) => Promise<Result>,
): Promise<Result> {
  const folder = dirname(resolve(path));
  const source: Source = { path, folder, files: { [basename(path)]: await readFile(path) }, absent: [] };
  const isNew = (name: string) => !Object.hasOwn(source.files, name) && !source.absent.includes(name);
  for (;;) {
    try {
      return await send(source);
    } catch (error) {
      const needed = error instanceof LoadplanError ? error.neededFiles.filter(isNew) : [];
      if (needed.length === 0) throw error;
      const isNamed = namedIn(source);
      for (const name of needed) {
        if (!isNamed(name)) throw new Error(`the engine asked for ${name}, which ${path} does not name`);
        await addFile(source, name);
      }
    }
  }
}

function namedIn({ files, folder }: Source): (path: string) => boolean {
  const text = Object.values(files).map(speltOut).join("\n");
  const words = new Set(text.match(new RegExp(`${PATH_LETTER}+`, "gu"))?.map((word) => normalize(word)));
  const workdirs = [...text.matchAll(WORKDIR)].map((found) => found.slice(1).join("").trim());
  const mentions = (path: string) => {
    const literal = path.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    return path && new RegExp(`(?<!${PATH_LETTER})(\\./)?${literal}(?!${PATH_LETTER})`, "u").test(text);
  };
  return (path) => {
    const spellings = [
      normalize(path),
      // A called pipeline is written as NAME, and kept in NAME.yaml beside its caller.
      path.includes("/") ? path : path.replace(/\.yaml$/, ""),
      ...workdirs.map((workdir) => relative(resolve(folder, workdir), resolve(folder, path))),
    ];
    return spellings.some((spelling) => words.has(spelling)) || spellings.some(mentions);
  };
}

/** A file's text, followed by the same with the usual escapes of quoted strings undone. */
function speltOut(data: Uint8Array): string {
  const encoding = data[0] === 0xff ? "utf-16le" : data[0] === 0xfe ? "utf-16be" : "utf-8";
  const text = new TextDecoder(encoding).decode(data);
  const plain = text
    .replace(/\\(x\w{2}|u\w{4})/g, (_, code: string) => String.fromCharCode(parseInt(code.slice(1), 16)))
    .replace(/\\([\\/"])|'(')/g, "$1$2");
  return `${text}\n${plain.replace(/\s+/g, " ")}`;
}

async function addFile(source: Source, name: string): Promise<void> {
  try {
    source.files[name] = await readFile(resolve(source.folder, name));
  } catch (error) {
    if (!["ENOENT", "ENOTDIR", "EISDIR"].includes((error as NodeJS.ErrnoException).code ?? "")) throw error;
    source.absent.push(name);
  }
}
