package mosquitto

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"bridge/core"
	"bridge/deadstore"
	"bridge/internal/config"
	"bridge/internal/format"
	"bridge/internal/selector"
	"bridge/store"
)

// stagingDir holds the store until it is whole, so that no broker starts on half of one.
const stagingDir = "importing"

// Loaded counts what Load has stored.
type Loaded struct {
	Retained, Sessions, Subscriptions, Messages int64
	Expired                                     int64 // messages and sessions whose time had passed
}

// Load stores the content of mosquitto.db in a data folder, and makes that the configuration's data_dir.
// The folder must be empty or missing, and is empty again after an error.
func (im *Import) Load(ctx context.Context, dir string) (Loaded, error) {
	if err := checkEmpty(dir); err != nil {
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
	staging := filepath.Join(dir, stagingDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return Loaded{}, err
	}
	if err := os.Mkdir(staging, 0o700); err != nil {
		return Loaded{}, err
	}
	l := &loader{im: im, db: db, at: place{file: file}, config: c}
	err = l.fill(ctx, staging)
	if err == nil {
		err = os.Rename(config.StoreDir(staging), config.StoreDir(dir))
	}
	return l.loaded, errors.Join(err, os.RemoveAll(staging), syncDir(dir))
}

func checkEmpty(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if i := slices.IndexFunc(entries, func(e fs.DirEntry) bool { return e.Name() != "lost+found" }); i >= 0 {
		return fmt.Errorf("%s already holds %s, and an import adds to no data; name an empty folder", dir, entries[i].Name())
	}
	return err
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	_ = f.Sync() // not every system can sync a folder
	return f.Close()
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

// fill runs a core on a new store in dir for as long as the loading takes.
func (l *loader) fill(ctx context.Context, dir string) (err error) {
	// What Mosquitto accepted is kept, whatever the bounds on new messages are. Only the store's own holds.
	bounds := l.config.Settings().Limits
	l.settings.Limits = core.Limits{Store: bounds.Store, WhenFull: core.Reject}
	durable, err := store.Open(config.StoreDir(dir), store.Options{Limit: bounds.Store})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, durable.Close()) }()
	temp, err := store.Open(filepath.Join(dir, "temp"), store.Options{Scratch: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, temp.Close()) }()
	l.broker, err = core.Open(core.Options{
		Store: durable, Temp: temp, Settings: l.settings,
		ParseSelector: selector.Parse, ParseFormat: format.ParseCore, Letter: deadstore.Letter,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.broker.Close(), l.broker.Err()) }()
	return l.load(ctx)
}
