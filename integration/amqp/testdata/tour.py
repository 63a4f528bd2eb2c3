import sys

import pika

port, name = sys.argv[1:]
connection = pika.BlockingConnection(pika.URLParameters(f"amqp://tourist:secret@127.0.0.1:{port}"))
channel = connection.channel()
channel.exchange_declare(name, "topic", durable=True)
letters = channel.queue_declare("", exclusive=True).method.queue
channel.queue_declare(name, durable=True, arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": letters})
channel.queue_bind(name, name, "#.paid")
channel.confirm_delivery()
channel.basic_publish(name, "order.paid", "job", pika.BasicProperties(delivery_mode=2, headers={"n": 7}))
try:
    channel.basic_publish(name, "order.lost", "nothing", mandatory=True)
except pika.exceptions.UnroutableError as error:
    print("returned", error.messages[0].method.reply_code)

channel.basic_qos(prefetch_count=1)
method, properties, body = next(channel.consume(name))
print(body.decode(), method.routing_key, properties.headers["n"])
channel.basic_reject(method.delivery_tag, requeue=False)
channel.cancel()
method, properties, body = channel.basic_get(letters, auto_ack=True)
print("letter", properties.headers["x-death"][0]["reason"])
try:
    channel.queue_declare("missing", passive=True)
except pika.exceptions.ChannelClosedByBroker as error:
    print("error", error.reply_code)
connection.close()
