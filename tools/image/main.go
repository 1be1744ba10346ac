// Command image packs the agent's image, with no Docker, and saves or publishes it.
//
//	image NAME FILE DIR     save one architecture's image to FILE
//	image NAME push DIR...  push a multi-architecture image to the registry
//
// Each DIR is named after its architecture, and holds what goes into /home/weave.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 3 {
		return errors.New("usage: image NAME FILE DIR, or image NAME push DIR [DIR]")
	}
	tag, err := name.NewTag(args[0], name.StrictValidation)
	if err != nil {
		return fmt.Errorf("%q must be a full name, like registry.example.com/weave-kube:1.0: %w", args[0], err)
	}
	if args[1] == "push" {
		return push(tag, args[2:])
	}
	image, err := pack(args[2])
	if err != nil {
		return err
	}
	return tarball.WriteToFile(args[1], tag, image)
}

func push(tag name.Tag, dirs []string) error {
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, dir := range dirs {
		image, err := pack(dir)
		if err != nil {
			return err
		}
		platform := &v1.Platform{OS: "linux", Architecture: filepath.Base(dir)}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("publish %s (credentials come from docker login or podman login): %w", tag, err)
	}
	return nil
}
