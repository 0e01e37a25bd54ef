import { readFile } from "node:fs/promises";
import { basename, dirname, resolve } from "node:path";

import { LoadplanError } from "./errors.js";
import type { Source } from "./generated/loadplan/v1/source.js";

/** Make a call with a file, and again with the files that the engine finds it to refer to. */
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
      for (const name of needed) await addFile(source, name);
    }
  }
}

async function addFile(source: Source, name: string): Promise<void> {
  try {
    source.files[name] = await readFile(resolve(source.folder, name));
  } catch (error) {
    if (!["ENOENT", "ENOTDIR", "EISDIR"].includes((error as NodeJS.ErrnoException).code ?? "")) throw error;
    source.absent.push(name);
  }
}
