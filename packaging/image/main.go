// Command image packs one Linux binary as a container image, in the form that "docker load" reads.
// It needs no Docker and no registry. "make dist" runs it.
//
// Usage: image BINARY VERSION ARCH OUTPUT_FILE
package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const (
	// user is a number, so that Kubernetes can tell that it is not root.
	user      = 65532
	configDir = "/etc/msgbridge"
	dataDir   = "/var/lib/msgbridge"
)

// settings are those of the Dockerfile's last stage.
var settings = v1.Config{
	Env:        []string{"PATH=/usr/local/bin", "BRIDGE_DATA_DIR=" + dataDir, "BRIDGE_USER=admin"},
	User:       fmt.Sprintf("%d:%[1]d", user),
	WorkingDir: configDir,
	Volumes:    map[string]struct{}{dataDir: {}},
	ExposedPorts: map[string]struct{}{
		"1883/tcp": {}, "61613/tcp": {}, "5672/tcp": {}, "5222/tcp": {}, "8080/tcp": {}, "8161/tcp": {},
	},
	Healthcheck: &v1.HealthConfig{
		Test:     []string{"CMD", "bridge", "health"},
		Interval: 10 * time.Second, Timeout: 10 * time.Second, Retries: 3,
		StartPeriod: 5 * time.Minute, // for the recovery of a large store
	},
	Entrypoint: []string{"bridge"},
	Cmd:        []string{"serve"},
}

func main() {
	if len(os.Args) != 5 {
		fmt.Fprintln(os.Stderr, "usage: image BINARY VERSION ARCH OUTPUT_FILE")
		os.Exit(2)
	}
	if err := write(os.Args[1], os.Args[2], os.Args[3], os.Args[4]); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func write(binaryFile, version, arch, output string) error {
	tag, err := name.NewTag("msgbridge:" + strings.ReplaceAll(version, "+", "_")) // a tag can hold no plus
	if err != nil {
		return err
	}
	binary, err := os.ReadFile(binaryFile) //nolint:gosec // the Makefile names the file
	if err != nil {
		return err
	}
	archive, err := pack(files(binary))
	if err != nil {
		return err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch, Config: settings, RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return err
	}
	return tarball.WriteToFile(output, tag, image)
}
