package broker

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/weirproject/weir/pkg/internal/base/durable"
)

const (
	// keyCredential names the systemd credential that holds the state's key.
	keyCredential = "weir-state-key"
	keyFile       = "secrets.key"
	minKeySize    = 16
)

// LoadKey returns the key for WithKey: a systemd credential if there is one, or
// else a file in the state's folder, which it makes the first time.
func LoadKey(stateDir string) ([]byte, error) {
	if dir := os.Getenv("CREDENTIALS_DIRECTORY"); dir != "" {
		if key, err := readKey(filepath.Join(dir, keyCredential)); !errors.Is(err, fs.ErrNotExist) {
			return key, err
		}
	}
	path := filepath.Join(stateDir, keyFile)
	if key, err := readKey(path); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	// Of two processes that race here, both go on with the winner's.
	if err := durable.Create(path, []byte(rand.Text()+rand.Text())); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("making the key for minted secrets: %w", err)
	}
	return readKey(path)
}

func readKey(path string) ([]byte, error) {
	key, err := os.ReadFile(path)
	if err == nil && len(key) < minKeySize {
		err = fmt.Errorf("%s is too short for a key: it needs %d random bytes or more", path, minKeySize)
	}
	return key, err
}
