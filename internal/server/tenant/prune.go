package tenant

import (
	"database/sql"
	"slices"
)

// forgetBatch is how many rows one transaction removes. A server's creates wait for it.
const forgetBatch = 2000

// ForgetRecords removes the notes of whose these records were. Ids that it doesn't have are ignored.
func (db *DB) ForgetRecords(gone map[string]bool) error {
	ids, err := collect(db, scanText, "SELECT id FROM records")
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(slices.DeleteFunc(ids, func(id string) bool { return !gone[id] }), forgetBatch) {
		err := db.change(func(tx *sql.Tx) error {
			for _, id := range batch {
				if _, err := tx.Exec("DELETE FROM records WHERE id = ?", id); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
