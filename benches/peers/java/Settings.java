/** What the benchmark asks of a container, read from system properties. */
final class Settings {
  static final String HOST = "127.0.0.1";
  static final int BACKLOG = 4096;
  static final int PORT = Integer.getInteger("peer.port");
  static final int THREADS = Integer.getInteger("peer.threads");
  static final boolean VIRTUAL_THREADS = Boolean.getBoolean("peer.virtual");
  static final boolean HTTP2 = Boolean.getBoolean("peer.http2");
  static final String FOLDER = System.getProperty("peer.folder");
  static final String FILES = System.getProperty("peer.files");

  /** Zero when there is no TLS connector. */
  static final int TLS_PORT = Integer.getInteger("peer.tlsPort", 0);

  static final String KEY_STORE = System.getProperty("peer.keyStore");
  static final String PASSWORD = System.getProperty("peer.password");

  private Settings() {}
}
