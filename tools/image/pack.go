package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"weave-cni/internal/hostexec"
)

const (
	home  = "/home/weave"
	agent = home + "/weave-kube"
)

// pack builds the image from the files in dir. The image has no timestamps, so it is reproducible.
func pack(dir string) (v1.Image, error) {
	files, err := rootFiles(dir)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: filepath.Base(dir), RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{agent}, Env: []string{"PATH=" + home + ":/usr/sbin", "HOST_ROOT=/host"}},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func rootFiles(dir string) ([]byte, error) {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	entries, err := os.ReadDir(dir)
	add := func(header tar.Header) { err = errors.Join(err, archive.WriteHeader(&header)) }
	for _, name := range []string{"home/", "home/weave/", "run/", "usr/", "usr/sbin/", "var/", "var/run/"} {
		add(tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755})
	}
	for _, entry := range entries {
		data, readErr := os.ReadFile(filepath.Join(dir, entry.Name()))
		header := tar.Header{Typeflag: tar.TypeReg, Name: home[1:] + "/" + entry.Name(), Mode: 0o644, Size: int64(len(data))}
		if bytes.HasPrefix(data, []byte("\x7fELF")) {
			header.Mode = 0o755
		}
		add(header)
		_, writeErr := archive.Write(data)
		err = errors.Join(err, readErr, writeErr)
	}
	link := func(name, target string) {
		add(tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777})
	}
	for _, program := range hostexec.Programs() {
		link("usr/sbin/"+program, agent)
	}
	// Leases record the host's path of each pod's namespace, so make those paths resolve in the container.
	link("run/netns", "/host/run/netns")
	link("var/run/netns", "/host/run/netns")
	err = errors.Join(err, archive.Close())
	return buffer.Bytes(), err
}
