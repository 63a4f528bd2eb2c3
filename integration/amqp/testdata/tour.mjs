import { once } from "node:events";
import amqp from "amqplib";

const [port, name] = process.argv.slice(2);
const connection = await amqp.connect(`amqp://tourist:secret@127.0.0.1:${port}`);
const channel = await connection.createConfirmChannel();
await channel.assertExchange(name, "topic");
const { queue: letters } = await channel.assertQueue("", { exclusive: true });
await channel.assertQueue(name, { deadLetterExchange: "", deadLetterRoutingKey: letters });
await channel.bindQueue(name, name, "#.paid");
channel.on("return", (message) => console.log("returned", message.fields.replyCode));
channel.publish(name, "order.paid", Buffer.from("job"), { persistent: true, headers: { n: 7 } });
channel.publish(name, "order.lost", Buffer.from("nothing"), { mandatory: true });
await channel.waitForConfirms();

await channel.prefetch(1);
const job = await new Promise((resolve) => channel.consume(name, resolve));
console.log(`${job.content} ${job.fields.routingKey} ${job.properties.headers.n}`);
channel.reject(job, false);
const letter = await channel.get(letters, { noAck: true });
console.log("letter", letter.properties.headers["x-death"][0].reason);
const [[error]] = await Promise.all([once(channel, "error"), channel.checkQueue("missing").catch(() => {})]);
console.log(`error ${error.code}`);
await connection.close();
