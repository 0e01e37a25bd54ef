// Applies a file and runs its pipeline. If the run fails: skips the failed step, restarts, and rolls back.
//
//   LOADPLAN_TOKEN=... node dist/examples/recover.js HOST:PORT FILE

import { Client, type Run } from "../src/index.js";

const [address, file] = process.argv.slice(2);
const client = new Client(address);

/** Print a run's events after this one, until the run ends. */
async function follow(id: string, afterSeq?: number): Promise<Run> {
  for await (const event of client.watch({ run: id, afterSeq })) {
    console.log(event.seq, event.step || event.machine, event.toState);
  }
  return client.get(id);
}

try {
  const [pipeline] = await client.apply(file);
  const { id } = await client.start(pipeline.name);
  const { failure, seq } = await follow(id);
  if (failure) {
    await client.skip(id, [failure.step], { note: "not needed tonight" });
    await client.restart(id);
    const restarted = await follow(id, seq);
    await client.rollback(id);
    await follow(id, restarted.seq);
  }
} finally {
  client.close();
}
