// Package datadir makes the data folder that an import fills.
package datadir

import (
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

// Fill runs a core on a new store for as long as load takes, and then puts that store
// into dir. The folder must be empty or missing, and is empty again after an error.
func Fill(dir string, settings core.Settings, load func(*core.Broker) error) error {
	if err := CheckEmpty(dir); err != nil {
		return err
	}
	staging := filepath.Join(dir, stagingDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := os.Mkdir(staging, 0o700); err != nil {
		return err
	}
	err := runCore(staging, settings, load)
	if err == nil {
		err = os.Rename(config.StoreDir(staging), config.StoreDir(dir))
	}
	return errors.Join(err, os.RemoveAll(staging), syncDir(dir))
}

func runCore(dir string, settings core.Settings, load func(*core.Broker) error) (err error) {
	durable, err := store.Open(config.StoreDir(dir), store.Options{Limit: settings.Limits.Store})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, durable.Close()) }()
	temp, err := store.Open(filepath.Join(dir, "temp"), store.Options{Scratch: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, temp.Close()) }()
	broker, err := core.Open(core.Options{
		Store: durable, Temp: temp, Settings: settings,
		ParseSelector: selector.Parse, ParseFormat: format.ParseCore, Letter: deadstore.Letter,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, broker.Close(), broker.Err()) }()
	return load(broker)
}

// CheckEmpty reports why Fill would refuse dir.
func CheckEmpty(dir string) error {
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
