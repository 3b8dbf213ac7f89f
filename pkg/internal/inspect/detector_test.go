package inspect

import "testing"

func TestBuiltin(t *testing.T) { t.Log(len(Builtin().list), len(Builtin().byGram)) }
