package cluster

import (
	"errors"
	"os"
	"path/filepath"
)

// Dir returns the folder in which a node keeps its replicas and its copy.
func Dir(dataDir string) string { return filepath.Join(dataDir, "cluster") }

func copyDir(dataDir string) string    { return filepath.Join(Dir(dataDir), "copy") }
func scratchDir(dataDir string) string { return filepath.Join(Dir(dataDir), "scratch") }

// writeWhole writes a file that a crash leaves whole or absent.
func writeWhole(file string, content []byte) error {
	partial, err := os.Create(file + ".partial")
	if err != nil {
		return err
	}
	_, err = partial.Write(content)
	if err = errors.Join(err, partial.Sync(), partial.Close()); err != nil {
		return err
	}
	return os.Rename(partial.Name(), file)
}
