// Command sumdb-check checks Counterfoil's notes and proofs with the code behind Go's checksum database.
//
//	sumdb-check KEY inclusion PROOF
//	sumdb-check KEY consistency PROOF OLD_CHECKPOINT
//	sumdb-check SIGNING_KEY sign CHECKPOINT
package main

import (
	"encoding/base64"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// open returns the size and the root of a checkpoint that the key has signed.
func open(text, key string) (int64, tlog.Hash) {
	signed := must(note.Open([]byte(text), note.VerifierList(must(note.NewVerifier(key)))))
	lines := strings.Split(signed.Text, "\n")
	return number(lines[1], ""), must(tlog.ParseHash(lines[2]))
}

func number(line, label string) int64 {
	return must(strconv.ParseInt(strings.TrimPrefix(line, label), 10, 64))
}

func hashes(lines []string) (proof []tlog.Hash) {
	for _, line := range lines {
		proof = append(proof, must(tlog.ParseHash(line)))
	}
	return proof
}

func main() {
	key, task := os.Args[1], os.Args[2]
	head, checkpoint, _ := strings.Cut(string(must(os.ReadFile(os.Args[3]))), "\n\n")
	lines := strings.Split(head, "\n")
	switch {
	case task == "sign":
		fmt.Printf("%s", must(note.Sign(&note.Note{Text: head + "\n"}, must(note.NewSigner(key)))))
	case task == "inclusion" && lines[0] == "c2sp.org/tlog-proof@v1":
		size, root := open(checkpoint, key)
		leaf := must(base64.StdEncoding.DecodeString(strings.TrimPrefix(lines[1], "extra ")))
		check(tlog.CheckRecord(hashes(lines[3:]), size, root, number(lines[2], "index "), tlog.RecordHash(leaf)))
	case task == "consistency":
		size, root := open(checkpoint, key)
		_, oldRoot := open(string(must(os.ReadFile(os.Args[4]))), key)
		check(tlog.CheckTree(hashes(lines[1:]), size, root, number(lines[0], "old "), oldRoot))
	default:
		log.Fatal("unknown task or format")
	}
}
