// rhea, with two changes.

import rhea from "rhea";
import frames from "rhea/lib/frames.js";

// It does not tell how large a message was.
const { decode } = rhea.message;
rhea.message.decode = (bytes) => Object.assign(decode(bytes), { size: bytes.length });

// It leaves out a frame's trailing null fields. AMQP allows that, but Microsoft's client fails.
const FIELD_COUNTS = { 16: 10, 17: 8, 18: 14, 19: 11, 20: 11, 21: 6, 22: 3, 23: 1, 24: 1 };
const writeFrame = frames.write_frame;
frames.write_frame = (frame) => {
  const count = FIELD_COUNTS[frame.performative?.constructor.descriptor.numeric];
  if (count) frame.performative.value[count - 1] ??= null;
  return writeFrame(frame);
};

export default rhea;
