// Bridge is a message broker that speaks MQTT, STOMP, AMQP, XMPP and HTTP.
package main

import (
	"context"
	"os"

	"bridge/internal/cli"
)

func main() {
	os.Exit(cli.Run(context.Background(), os.Args, os.Stdin, os.Stdout, os.Stderr))
}
