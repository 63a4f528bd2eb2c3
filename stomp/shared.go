package stomp

import (
	"cmp"

	"bridge/core"
)

// share attaches to the backlog stomp:NAME, whose consumers take turns. That is
// what RabbitMQ makes of x-queue-name on a topic subscription that is not durable.
func (c *connection) share(r *request, name string, filters []string) error {
	if err := cmp.Or(checkName("x-queue-name", name), c.precheck(r, filters)); err != nil {
		return err
	}
	consumer, err := c.client.Join(c.backlogNamed(clientEscaper.Replace(name)), core.BacklogOptions{AutoDelete: true}, r.consumerOptions(""))
	if err != nil {
		return err
	}
	return r.follow(consumer, filters)
}
