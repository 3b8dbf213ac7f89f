package broker

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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
	key := []byte(rand.Text() + rand.Text())
	if err := writeKey(path, key); err != nil {
		return nil, fmt.Errorf("making the key for minted secrets: %w", err)
	}
	return key, nil
}

func readKey(path string) ([]byte, error) {
	key, err := os.ReadFile(path)
	if err == nil && len(key) < minKeySize {
		err = fmt.Errorf("%s is too short for a key: it needs %d random bytes or more", path, minKeySize)
	}
	return key, err
}

// writeKey leaves either the whole key on disk, or no file.
func writeKey(path string, key []byte) error {
	f, err := os.CreateTemp(filepath.Dir(path), keyFile+".*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(key)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Link(f.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
