package main

import (
	"archive/tar"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

func TestPushGivesEachArchitectureItsOwnPrograms(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	root, tag := t.TempDir(), strings.TrimPrefix(server.URL, "http://")+"/weave-kube:1"
	for _, arch := range []string{"amd64", "arm64"} {
		must(os.Mkdir(filepath.Join(root, arch), 0o755))
		must(os.WriteFile(filepath.Join(root, arch, "weave-kube"), []byte("\x7fELF "+arch), 0o600))
	}
	must(run([]string{tag, "push", root + "/amd64", root + "/arm64"}))

	reference, err := name.ParseReference(tag)
	must(err)
	for _, arch := range []string{"amd64", "arm64"} {
		image, err := remote.Image(reference, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		must(err)
		config, err := image.ConfigFile()
		must(err)
		files := tar.NewReader(mutate.Extract(image))
		header, err := files.Next()
		for ; err == nil && "/"+header.Name != config.Config.Entrypoint[0]; header, err = files.Next() {
			continue
		}
		must(err)
		program, _ := io.ReadAll(files)
		if string(program) != "\x7fELF "+arch || header.Mode != 0o755 || config.Architecture != arch {
			t.Errorf("for %s the entry point is %q with mode %o, in an image for %s", arch, program, header.Mode, config.Architecture)
		}
	}
}
