<?php
require 'PhpAmqpLib/autoload.php';

use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Exception\AMQPProtocolChannelException;
use PhpAmqpLib\Message\AMQPMessage;
use PhpAmqpLib\Wire\AMQPTable;

[, $port, $name] = $argv;
$connection = new AMQPStreamConnection('127.0.0.1', $port, 'tourist', 'secret', read_write_timeout: 60, connection_timeout: 60);
$channel = $connection->channel();
$channel->exchange_declare($name, 'topic', durable: true, auto_delete: false);
[$letters] = $channel->queue_declare('', exclusive: true);
$arguments = new AMQPTable(['x-dead-letter-exchange' => '', 'x-dead-letter-routing-key' => $letters]);
$channel->queue_declare($name, durable: true, auto_delete: false, arguments: $arguments);
$channel->queue_bind($name, $name, '#.paid');
$channel->set_return_listener(function ($code) {
    echo "returned $code\n";
});
$channel->confirm_select();
$channel->basic_publish(new AMQPMessage('job', ['delivery_mode' => 2, 'application_headers' => new AMQPTable(['n' => 7])]), $name, 'order.paid');
$channel->basic_publish(new AMQPMessage('nothing'), $name, 'order.lost', true);
$channel->wait_for_pending_acks_returns();

$channel->basic_qos(0, 1, false);
$channel->basic_consume($name, callback: function ($job) {
    echo "$job->body {$job->getRoutingKey()} {$job->get('application_headers')->getNativeData()['n']}\n";
    $job->reject(false);
});
$channel->wait();
$headers = $channel->basic_get($letters, true)->get('application_headers')->getNativeData();
echo "letter {$headers['x-death'][0]['reason']}\n";
try {
    $channel->queue_declare('missing', true);
} catch (AMQPProtocolChannelException $error) {
    echo "error {$error->getCode()}\n";
}
$connection->close();
