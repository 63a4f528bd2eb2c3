package rabbitmq

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

// maxFileBytes bounds a definitions.json, which is read whole.
const maxFileBytes = 1 << 30

// definitions is what rabbitmqctl export_definitions writes.
type definitions struct {
	Version     string `json:"rabbit_version"`
	Users       []user
	VHosts      []struct{ Name string }
	Permissions []permission
	Queues      []queue
	Exchanges   []exchange
	Bindings    []binding
	Policies    []policy
	Parameters  []struct{ VHost, Component, Name string }

	TopicPermissions []struct{ User, VHost, Exchange string } `json:"topic_permissions"`
}

type user struct {
	Name         string
	Password     string // only in a file that was written by hand
	PasswordHash string `json:"password_hash"`
	Algorithm    string `json:"hashing_algorithm"`
	Tags         tags
	Limits       table
}

// tags are a list, or before RabbitMQ 3.9 one text with commas.
type tags []string

func (t *tags) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) != nil {
		return json.Unmarshal(data, (*[]string)(t))
	}
	*t = strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
	return nil
}

type permission struct{ User, VHost, Configure, Write, Read string }

type queue struct {
	Name, VHost string
	Durable     bool
	AutoDelete  bool `json:"auto_delete"`
	Arguments   table
}

type exchange struct {
	Name, VHost, Type string
	Durable, Internal bool
	AutoDelete        bool `json:"auto_delete"`
	Arguments         table
}

type binding struct {
	Source, VHost, Destination string
	DestinationType            string `json:"destination_type"`
	Key                        string `json:"routing_key"`
	Arguments                  table
}

type policy struct {
	Name, VHost, Pattern string
	ApplyTo              string `json:"apply-to"`
	Priority             int
	Definition           table
}

// A table has its whole numbers as int64.
type table map[string]any

func (t *table) UnmarshalJSON(data []byte) error {
	if string(data) == "[]" { // Erlang's empty list
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode((*map[string]any)(t)); err != nil {
		return err
	}
	for name, value := range *t {
		number, _ := value.(json.Number)
		if n, err := number.Int64(); err == nil {
			(*t)[name] = n
		}
	}
	return nil
}

func readDefinitions(file string) (*definitions, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	d, err := parseDefinitions(data)
	if err != nil {
		return nil, fmt.Errorf("%s is not what rabbitmqctl export_definitions writes: %w", file, err)
	}
	return d, nil
}

func parseDefinitions(data []byte) (*definitions, error) {
	if len(data) > maxFileBytes {
		return nil, errors.New("it has more than 1 GB")
	}
	d := new(definitions)
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), d); err != nil {
		return nil, err
	}
	if d.Version == "" && len(d.Users)+len(d.VHosts)+len(d.Queues)+len(d.Exchanges) == 0 {
		return nil, errors.New("it has no users, vhosts, queues or exchanges")
	}
	return d, nil
}
