package mosquitto

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"bridge/core"
	"bridge/internal/importer/datadir"
)

// Loaded counts what Load has stored.
type Loaded struct {
	Retained, Sessions, Subscriptions, Messages int64
	Expired                                     int64 // messages and sessions whose time had passed
}

// Load stores the content of mosquitto.db in a data folder, and makes that the configuration's data_dir.
// The folder must be empty or missing, and is empty again after an error.
func (im *Import) Load(ctx context.Context, dir string) (Loaded, error) {
	if err := datadir.CheckEmpty(dir); err != nil {
		return Loaded{}, err
	}
	file, db, err := im.readDatabase()
	if err != nil {
		return Loaded{}, err
	}
	im.document.DataDir = absolute(dir)
	c, err := im.Check()
	if err != nil {
		return Loaded{}, err
	}
	l := &loader{im: im, db: db, at: place{file: file}, config: c}
	// What Mosquitto accepted is kept, whatever the bounds on new messages are. Only the store's own holds.
	l.settings.Limits = core.Limits{Store: c.Settings().Limits.Store, WhenFull: core.Reject}
	err = datadir.Fill(dir, l.settings, func(broker *core.Broker) error {
		l.broker = broker
		return l.load(ctx)
	})
	return l.loaded, err
}

func (im *Import) readDatabase() (file string, db *database, err error) {
	broker := im.conf.broker
	if !broker.take("persistence").on() {
		return "", nil, fmt.Errorf("%s does not say persistence true, so Mosquitto has stored nothing to load; leave out --data-dir", im.conf.file)
	}
	file = im.conf.locate(filepath.Join(broker.take("persistence_location").text(), cmp.Or(broker.take("persistence_file").text(), "mosquitto.db")))
	data, err := os.ReadFile(file)
	if err != nil {
		return "", nil, fmt.Errorf("%w; Mosquitto writes that file when it stops", err)
	}
	if db, err = parseDatabase(data); err != nil {
		return "", nil, fmt.Errorf("cannot read %s: %w", file, err)
	}
	if !db.stopped {
		im.note(place{file: file}, "Mosquitto saved this while it ran, so all that came later is missing; stop it, and import again")
	}
	return file, db, nil
}
