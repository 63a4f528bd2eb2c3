// Package rabbitmq translates RabbitMQ's definitions.json into a configuration and a data folder.
//
// Users, permissions and policies become the configuration. Exchanges, queues and bindings are stored
// state. No user may do more than RabbitMQ allowed: what cannot be said exactly is left out, with a note.
package rabbitmq

import (
	"bytes"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"bridge/core"
	"bridge/internal/config"
)

// An Import is one RabbitMQ's definitions, translated.
type Import struct {
	*definitions
	document document
	notes    []string

	exchanges []core.Exchange
	queues    []core.QueueTerms
	bindings  []core.Binding
}

// A document is the part of bridge.yaml that an import writes.
type document struct {
	DataDir string `yaml:"data_dir,omitempty"`
	AMQP    struct {
		Listen string   `yaml:"listen"`
		VHosts []string `yaml:"vhosts,flow,omitempty"`
	} `yaml:"amqp"`
	Queues []ruleEntry `yaml:"queues,omitempty"`
	Users  []userEntry `yaml:"users,omitempty"`
}

// Read translates a definitions.json.
func Read(file string) (*Import, error) {
	d, err := readDefinitions(file)
	if err != nil {
		return nil, err
	}
	return translate(d), nil
}

func translate(d *definitions) *Import {
	im := &Import{definitions: d}
	im.document.AMQP.Listen = "localhost:5672"
	for _, host := range d.VHosts {
		if namespaceOf(host.Name) != "" {
			im.document.AMQP.VHosts = append(im.document.AMQP.VHosts, host.Name)
		}
	}
	im.translateUsers()
	im.translatePolicies()
	im.translateTopology()
	for _, p := range d.Parameters {
		im.note("%s %q in %q is left out; a link can take the place of a shovel or an upstream", p.Component, p.Name, p.VHost)
	}
	return im
}

// namespaceOf takes no name for the default host: the export of one virtual host names none.
func namespaceOf(host string) core.Namespace {
	if host == "/" || host == "" {
		return ""
	}
	return core.NamespaceOf(host)
}

func (im *Import) note(format string, args ...any) {
	im.notes = append(im.notes, fmt.Sprintf(format, args...))
}

// Notes returns what has not carried over so far.
func (im *Import) Notes() []string { return slices.Clone(im.notes) }

// Stored counts what only Load carries over.
func (im *Import) Stored() (exchanges, queues, bindings int64) {
	return int64(len(im.exchanges)), int64(len(im.queues)), int64(len(im.bindings))
}

// YAML returns the configuration. It holds the password hashes.
func (im *Import) YAML() []byte {
	out := bytes.NewBufferString("# Imported from RabbitMQ's definitions. They name no listeners: set amqp.listen to where clients connect.\n")
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	_ = encoder.Encode(im.document) // Neither step can fail on these types, or on a buffer.
	_ = encoder.Close()
	// The broker would read ${NAME} from the environment.
	return bytes.ReplaceAll(out.Bytes(), []byte("${"), []byte("$${"))
}

// Check returns the configuration as the broker would read it, or its mistakes.
func (im *Import) Check() (*config.Config, error) {
	return config.Parse(config.DefaultFile, im.YAML(), nil)
}
