// One event hub: its faults, its partitions and the events that it accepted.

const PARTITION_KEY = "x-opt-partition-key";

export class Hub {
  settings = {
    maxBytes: 1024 * 1024,
    /** What links claim to take, if not maxBytes. */
    advertisedBytes: null,
    /** The fate of each transfer: see `answer` in amqp.js. */
    outcome: "accepted",
    /** Fates for the next transfers, one each, before `outcome` applies again. */
    script: [],
    /** Fates by partition number, in place of the two above. One more is `link-refused`. */
    partitionOutcomes: {},
    /** What each partition takes. Outcomes come late enough to keep to it. */
    partitionBytesPerSecond: null,
    /** The wait that a `busy` answer asks for, if any. */
    busyWaitS: 0,
    createdAtMs: 0,
  };
  counts = { links: 0, transfers: 0, refusedTransfers: 0, events: 0, bodyBytes: 0 };
  #turn = 0;
  #freeAt = [];

  constructor(partitions, keepsEvents) {
    this.partitions = [];
    this.keepsEvents = keepsEvents;
    this.growTo(partitions);
  }

  growTo(partitions) {
    while (this.partitions.length < partitions) this.partitions.push([]);
    return partitions;
  }

  /** As in the service, the link or the outermost partition key places a whole transfer. */
  place(linkPartition, envelope) {
    const key = envelope.message_annotations?.[PARTITION_KEY];
    const choice = linkPartition ?? (key ? Math.abs(lookup3(key)) : this.#turn++);
    return choice % this.partitions.length;
  }

  /** Returns how long the partition needs for it, in milliseconds. */
  store(index, bytes, events) {
    const partition = this.partitions[index];
    this.counts.transfers++;
    for (const event of events) {
      this.counts.events++;
      this.counts.bodyBytes += event.body.content.length;
      if (this.keepsEvents) partition.push(event);
    }
    const rate = this.settings.partitionBytesPerSecond;
    if (!rate) return 0;
    this.#freeAt[index] = Math.max(this.#freeAt[index] ?? 0, Date.now()) + (bytes * 1000) / rate;
    return this.#freeAt[index] - Date.now();
  }

  read() {
    const base64 = (value) => (value == null ? null : Buffer.from(value).toString("base64"));
    return this.partitions.flatMap((events, partition) =>
      events.map((event) => ({
        partition,
        key: event.message_annotations?.[PARTITION_KEY] ?? null,
        body: base64(event.body.content),
        properties: Object.entries(event.application_properties ?? {}).map(([name, value]) => [
          name,
          base64(value),
        ]),
        createdMs: event.creation_time?.getTime() ?? null,
      })),
    );
  }
}

/** Jenkins' lookup3, folded to a signed 16 bits. */
function lookup3(key) {
  const length = Buffer.byteLength(key);
  const bytes = Buffer.alloc(Math.ceil(length / 12) * 12);
  bytes.write(key);
  const rotate = (word, bits) => (word << bits) | (word >>> (32 - bits));
  const words = new Int32Array(3).fill(0xdeadbeef + length);
  for (let offset = 0; offset < bytes.length; offset += 12) {
    words.forEach((_, i) => (words[i] += bytes.readInt32LE(offset + 4 * i)));
    if (offset + 12 === bytes.length) break;
    [4, 6, 8, 16, 19, 4].forEach((bits, step) => {
      const [x, y, z] = [step % 3, (step + 1) % 3, (step + 2) % 3];
      words[x] = (words[x] - words[z]) ^ rotate(words[z], bits);
      words[z] += words[y];
    });
  }
  [14, 11, 25, 16, 4, 14, 24].forEach((bits, step) => {
    const [x, y] = [(step + 2) % 3, (step + 1) % 3];
    words[x] = (words[x] ^ words[y]) - rotate(words[y], bits);
  });
  return ((words[1] ^ words[2]) << 16) >> 16;
}
