require "bunny"

port, name = ARGV
connection = Bunny.new("amqp://tourist:secret@127.0.0.1:#{port}", log_file: $stderr).start
channel = connection.create_channel
exchange = channel.topic(name, durable: true)
letters = channel.queue("", exclusive: true)
jobs = channel.queue(name, durable: true, arguments: { "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => letters.name })
jobs.bind(exchange, routing_key: "#.paid")
events = Thread::Queue.new
exchange.on_return { |info| events << "returned #{info.reply_code}" }
channel.confirm_select
exchange.publish("job", routing_key: "order.paid", persistent: true, headers: { n: 7 })
exchange.publish("nothing", routing_key: "order.lost", mandatory: true)
raise "not confirmed" unless channel.wait_for_confirms

puts events.pop
channel.prefetch(1)
jobs.subscribe(manual_ack: true) do |info, properties, body|
  channel.reject(info.delivery_tag, false)
  events << "#{body} #{info.routing_key} #{properties.headers["n"]}"
end
puts events.pop
_, properties, = letters.pop
puts "letter #{properties.headers["x-death"][0]["reason"]}"
begin
  connection.create_channel.queue("missing", passive: true)
rescue Bunny::NotFound => e
  puts "error #{e.channel_close.reply_code}"
end
connection.close
