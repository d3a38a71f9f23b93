/**
 * All use of Flink's classes that are not its public API, and all that differs between its versions.
 * This package knows nothing of tables, and is no API of weir's.
 */
package weir.flink.internal;
