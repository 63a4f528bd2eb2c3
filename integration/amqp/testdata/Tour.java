import com.rabbitmq.client.*;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

public class Tour {
    public static void main(String[] args) throws Exception {
        var name = args[1];
        var factory = new ConnectionFactory();
        factory.setUri("amqp://tourist:secret@127.0.0.1:" + args[0]);
        try (var connection = factory.newConnection()) {
            var channel = connection.createChannel();
            channel.exchangeDeclare(name, "topic", true);
            var letters = channel.queueDeclare().getQueue();
            channel.queueDeclare(name, true, false, false, Map.of("x-dead-letter-exchange", "", "x-dead-letter-routing-key", letters));
            channel.queueBind(name, name, "#.paid");
            channel.addReturnListener(returned -> System.out.println("returned " + returned.getReplyCode()));
            channel.confirmSelect();
            var properties = new AMQP.BasicProperties.Builder().deliveryMode(2).headers(Map.of("n", 7)).build();
            channel.basicPublish(name, "order.paid", properties, "job".getBytes());
            channel.basicPublish(name, "order.lost", true, null, "nothing".getBytes());
            channel.waitForConfirmsOrDie();

            channel.basicQos(1);
            var next = new CompletableFuture<Delivery>();
            channel.basicConsume(name, false, (tag, delivery) -> next.complete(delivery), tag -> {});
            var job = next.get();
            System.out.println(new String(job.getBody()) + " " + job.getEnvelope().getRoutingKey() + " " + job.getProperties().getHeaders().get("n"));
            channel.basicReject(job.getEnvelope().getDeliveryTag(), false);
            var deaths = (List<?>) channel.basicGet(letters, true).getProps().getHeaders().get("x-death");
            System.out.println("letter " + ((Map<?, ?>) deaths.get(0)).get("reason"));
            try {
                channel.queueDeclarePassive("missing");
            } catch (IOException error) {
                System.out.println("error " + ((AMQP.Channel.Close) channel.getCloseReason().getReason()).getReplyCode());
            }
        }
    }
}
