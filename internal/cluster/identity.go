package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// An identity is what a node's folder was made for.
type identity struct {
	Name     string `json:"name"`
	Embedded bool   `json:"embedded"`
}

// keepIdentity records the node's identity at its first start, and refuses another from then on.
func keepIdentity(o Options) error {
	dir := Dir(o.DataDir)
	file, own := filepath.Join(dir, "node.json"), identity{o.Name, o.NATS == ""}
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		text, _ = json.Marshal(own) // it has nothing that could fail
		return writeWhole(file, text)
	} else if err != nil {
		return err
	}
	var found identity
	switch err := json.Unmarshal(text, &found); {
	case err != nil:
		return fmt.Errorf("reading %s: %w", file, err)
	case found.Embedded != own.Embedded:
		return fmt.Errorf("%s belongs to a node with %s, whose data this one would not serve; "+
			"undo the change, or back the cluster up, move the folder away and import the backup", dir, found.key())
	case found.Embedded && found.Name != own.Name:
		return fmt.Errorf("%s belongs to the node %q, and under the name %q NATS would delete its replicas; "+
			"give cluster.name back, or move the folder away to start as a new node", dir, found.Name, own.Name)
	}
	return nil
}

func (i identity) key() string {
	if i.Embedded {
		return "cluster.peers"
	}
	return "cluster.nats"
}
