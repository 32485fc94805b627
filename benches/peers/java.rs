//! Finds the JDK, and compiles Tomcat's and Jetty's launchers against Debian's jars.
//!
//! Both containers run the one servlet in `java/`; only its imports differ.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Result, tools};

const JARS: &str = "/usr/share/java";
/// The first release with virtual threads.
const OLDEST_JAVA: u32 = 21;
const SERVLET: &str = include_str!("java/WorkloadServlet.java");
const SETTINGS: &str = include_str!("java/Settings.java");

pub struct Container {
    main_class: &'static str,
    source: &'static str,
    servlet_api: &'static str,
    packages: &'static str,
    jars: &'static str,
}

pub const TOMCAT: Container = Container {
    main_class: "TomcatPeer",
    source: include_str!("java/TomcatPeer.java"),
    servlet_api: "jakarta.servlet",
    packages: "libtomcat10-embed-java libtomcat10-java libjackson2-databind-java",
    jars: include_str!("java/TomcatPeer.jars"),
};

pub const JETTY: Container = Container {
    main_class: "JettyPeer",
    source: include_str!("java/JettyPeer.java"),
    servlet_api: "javax.servlet",
    packages: "libjetty9-java libjetty9-extra-java libjackson2-databind-java",
    jars: include_str!("java/JettyPeer.jars"),
};

pub struct Jdk {
    java: PathBuf,
    javac: PathBuf,
    pub version: String,
}

/// A compiled container.
pub struct Launcher {
    java: PathBuf,
    class_path: OsString,
    main_class: &'static str,
}

impl Jdk {
    pub fn find() -> Result<Self> {
        let advice = format!(
            "install a JDK, {OLDEST_JAVA} or later, and set JAVA_HOME to it, \
             or leave Tomcat and Jetty out of --servers"
        );
        let home = env::var_os("JAVA_HOME").filter(|home| !home.is_empty());
        let locate = |program: &str| match &home {
            Some(home) => Some(Path::new(home).join("bin").join(program))
                .filter(|path| path.is_file())
                .ok_or_else(|| format!("JAVA_HOME has no bin/{program}; {advice}")),
            None => tools::find_program(program)
                .ok_or_else(|| format!("{program} is not on PATH; {advice}")),
        };
        let (java, javac) = (locate("java")?, locate("javac")?);
        let banner = tools::run(Command::new(&java).arg("-version"))?;
        let version = banner
            .lines()
            .find_map(|line| line.split_once(" version \"")?.1.split('"').next())
            .ok_or_else(|| format!("{} printed no version: {banner}", java.display()))?;
        let release: u32 = version.split(['.', '-']).next().unwrap_or(version).parse()?;
        if release < OLDEST_JAVA {
            return Err(format!("{} is Java {version}; {advice}", java.display()).into());
        }
        Ok(Self { java, javac, version: format!("Java {version}") })
    }

    pub fn compile(&self, container: &Container, temp_dir: &Path) -> Result<Launcher> {
        let Container { main_class, packages, .. } = *container;
        let folder = temp_dir.join(main_class);
        fs::create_dir(&folder)?;
        let mut class_path = vec![folder.clone()];
        for name in container.jars.lines() {
            let jar = Path::new(JARS).join(name);
            if !jar.is_file() {
                let jar = jar.display();
                return Err(format!("{jar} is missing; on Debian: apt install {packages}").into());
            }
            class_path.push(jar);
        }
        let class_path = env::join_paths(class_path)?;

        let mut javac = Command::new(&self.javac);
        javac.arg("-cp").arg(&class_path);
        let servlet = SERVLET.replace(TOMCAT.servlet_api, container.servlet_api);
        for (class, source) in
            [(main_class, container.source), ("Settings", SETTINGS), ("WorkloadServlet", &servlet)]
        {
            let path = folder.join(format!("{class}.java"));
            fs::write(&path, source)?;
            javac.arg(path);
        }
        tools::run(&mut javac)?;
        Ok(Launcher { java: self.java.clone(), class_path, main_class })
    }
}

impl Launcher {
    /// `properties` are the `name=value` pairs that `Settings.java` reads.
    pub fn command(&self, properties: &[String]) -> Command {
        let mut command = Command::new(&self.java);
        // Heap to spare, but no -Xms, which would inflate the resident memory.
        command.arg("-Xmx2g").arg("-cp").arg(&self.class_path);
        command.args(properties.iter().map(|property| format!("-Dpeer.{property}")));
        command.arg(self.main_class);
        command
    }

    pub fn version(&self) -> Result<String> {
        let output = tools::run(self.command(&[]).arg("--version"))?;
        Ok(output.lines().last().unwrap_or(self.main_class).to_owned())
    }
}
