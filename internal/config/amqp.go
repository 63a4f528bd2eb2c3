package config

// AMQP is the section amqp.
type AMQP struct {
	Listen       []Endpoint `key:"listen"`
	VirtualHosts []string   `key:"vhosts"`
}
