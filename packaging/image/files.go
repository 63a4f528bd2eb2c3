package main

import (
	"archive/tar"
	"bytes"
	_ "embed"
	"encoding/pem"
	"path"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

//go:embed bridge.yaml
var configuration []byte

// A file is an entry of the image. With no content it is a folder.
type file struct {
	path    string
	mode    int64
	owner   int
	content []byte
}

func files(binary []byte) []file {
	return []file{
		{path: "/etc/ssl/certs/ca-certificates.crt", mode: 0o644, content: publicAuthorities()},
		{path: configDir + "/bridge.yaml", mode: 0o644, content: configuration},
		{path: configDir + "/conf.d", mode: 0o755},
		{path: "/usr/local/bin/bridge", mode: 0o755, content: binary},
		{path: dataDir, mode: 0o755, owner: user},
	}
}

// publicAuthorities returns Mozilla's. The building machine's own list may trust a company's proxy too.
func publicAuthorities() (text []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil { // a file of certificates cannot express one
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}

// pack returns a tar archive. It holds no times, so the same binary gives the same image.
func pack(files []file) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, f := range withParents(files) {
		header := &tar.Header{Name: f.path[1:], Mode: f.mode, Uid: f.owner, Gid: f.owner, Size: int64(len(f.content))}
		if f.content == nil {
			header.Name += "/"
		}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}

// withParents puts each file's folders before it. Left to itself, each runtime makes up their modes.
func withParents(files []file) (all []file) {
	added := map[string]bool{"/": true}
	var add func(file)
	add = func(f file) {
		if !added[f.path] {
			added[f.path] = true
			add(file{path: path.Dir(f.path), mode: 0o755})
			all = append(all, f)
		}
	}
	for _, f := range files {
		add(f)
	}
	return all
}
